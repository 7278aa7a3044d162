"""The keys of an endpoint's `scaling`, and the minimum that they give at each moment of a week."""

import re
from functools import cache
from statistics import fmean
from typing import Annotated, Any, Self
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from logitgate.errors import suggest
from logitgate.manifest.values import Strict

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAYS = tuple(name[:3] for name in _DAY_NAMES)
DAY_MINUTES = 24 * 60
WEEK_MINUTES = 7 * DAY_MINUTES
IDLE_MINUTES = 30
"""The silence after which an endpoint sleeps. It outlasts the 20 that a container has to start."""
MAX_PERIODS = 8
"""So many periods never need more than the 200 scheduled actions that AWS allows."""


def _day_number(text: str) -> int:
    for number, name in enumerate(_DAY_NAMES):
        if text.strip().lower() in (name, name[:3]):
            return number
    raise ValueError(f'"{text.strip()[:40]}" is not a day; write days like mon-fri or [sat, sun]')


def _read_days(given: Any) -> tuple[str, ...]:
    numbers: set[int] = set()
    for part in given if isinstance(given, list | tuple) else str(given).split(","):
        start, dash, end = str(part).partition("-")
        first, last = _day_number(start), _day_number(end if dash else start)
        numbers.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return tuple(DAYS[number] for number in sorted(numbers))


def _check_time(text: str) -> str:
    if not re.fullmatch("([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00", text):
        raise ValueError(f'"{text[:40]}" is not a time of day; write one like 08:30 or 18:00')
    return text.zfill(5)


@cache
def _time_zones() -> list[str]:
    """Leaves out the names in a machine's database that are not places, which AWS lacks."""
    return sorted(available_timezones() - {"Factory", "localtime"})


def _check_time_zone(text: str) -> str:
    if text not in _time_zones():
        fix = suggest(text, _time_zones(), otherwise="write one like Europe/Berlin or UTC")
        raise ValueError(f'"{text[:40]}" is not the name of a time zone; {fix}')
    return text


def _minutes(time: str) -> int:
    return int(time[:2]) * 60 + int(time[3:])


_Days = Annotated[
    tuple[str, ...],
    Field(min_length=1),
    BeforeValidator(_read_days),
    WithJsonSchema({"type": ["string", "array"]}),
]
_Time = Annotated[str, AfterValidator(_check_time)]


class BusyPeriod(Strict):
    """Hours of the week in which an endpoint keeps more instances."""

    days: _Days = DAYS
    """The days on which the period starts, such as mon-fri. The default is every day."""
    start: _Time
    """The time of day at which instances begin to start, such as 07:30."""
    end: _Time
    """The time of day at which the period ends. One before the start is on the next day."""
    min: PositiveInt
    """The least number of instances during the period."""

    @model_validator(mode="after")
    def _lasts(self) -> Self:
        if self.start in (self.end, "24:00"):
            raise ValueError("this period has no length; for a whole day, write 00:00 and 24:00")
        return self

    def minutes_of_week(self) -> set[int]:
        """Returns the minutes that it covers, counted from the start of Monday."""
        start, end = _minutes(self.start), _minutes(self.end)
        span = range(start, end if end > start else end + DAY_MINUTES)
        midnights = [DAYS.index(day) * DAY_MINUTES for day in self.days]
        return {(midnight + minute) % WEEK_MINUTES for midnight in midnights for minute in span}


class Schedule(Strict):
    """The known busy hours of an endpoint."""

    time_zone: Annotated[str, AfterValidator(_check_time_zone)]
    """The zone of the times, such as Europe/Berlin. The times follow its daylight saving."""
    busy: tuple[BusyPeriod, ...] = Field(min_length=1, max_length=MAX_PERIODS)
    """The busy periods. Where two overlap, the higher minimum holds."""

    def minimums(self, otherwise: int) -> list[int]:
        """Returns the least number of instances for each minute, from the start of Monday."""
        week = [otherwise] * WEEK_MINUTES
        for period in self.busy:
            for minute in period.minutes_of_week():
                week[minute] = max(week[minute], period.min)
        return week


class Scaling(Strict):
    """How many instances an endpoint runs."""

    min: NonNegativeInt = 1
    """The least number of instances. With 0, an idle endpoint sleeps until a request wakes it."""
    max: PositiveInt | None = None
    """The greatest number of instances. By default it is the highest minimum, and at least 1."""
    concurrency: PositiveInt = 2
    """The requests in flight per instance that scaling aims for."""
    schedule: Schedule | None = None
    """The hours of the week in which the least number is higher."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max and self.max < self.min:
            raise ValueError(f"max {self.max} is below min {self.min}; raise it or leave it out")
        for least in self._raised:
            if least <= self.min:
                raise ValueError(
                    f"a busy period's min {least} raises nothing; write over {self.min}"
                )
            if least > self.most:
                raise ValueError(f"max {self.max} is below a busy period's min {least}; raise it")
        return self

    @property
    def most(self) -> int:
        return self.max or max(1, self.min, *self._raised)

    @property
    def mean_minimum(self) -> float:
        """The least number of instances, averaged over a week."""
        return fmean(self.schedule.minimums(self.min)) if self.schedule else self.min

    @property
    def to_zero(self) -> bool:
        return self.min == 0

    @property
    def _raised(self) -> list[int]:
        return [period.min for period in self.schedule.busy] if self.schedule else []

    @property
    def automatic(self) -> bool:
        return self.most > self.min
