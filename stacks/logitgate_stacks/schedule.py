"""Turns an endpoint's busy periods into the scheduled actions of Application Auto Scaling."""

from collections import defaultdict

from aws_cdk.aws_applicationautoscaling import CfnScalableTarget

from logitgate.manifest import Scaling
from logitgate.manifest.scaling import DAY_MINUTES, DAYS


def scheduled_actions(scaling: Scaling) -> list[CfnScalableTarget.ScheduledActionProperty] | None:
    """Returns an action for each change of the minimum.

    A raised minimum is also set again on each hour. An action takes effect only at its own moment,
    so a deploy that falls inside a period would otherwise lose the rest of that period.
    """
    if not (schedule := scaling.schedule):
        return None
    week = schedule.minimums(scaling.min)
    hours: dict[tuple[int, int, str], list[str]] = defaultdict(list)
    for moment, least in enumerate(week):
        day, time = divmod(moment, DAY_MINUTES)
        hour, minute = divmod(time, 60)
        if least != week[moment - 1] or (least > scaling.min and minute == 0):
            hours[least, minute, DAYS[day].upper()].append(str(hour))
    days: dict[tuple[int, str], list[str]] = defaultdict(list)
    for (least, minute, name), listed in hours.items():
        days[least, f"{minute} {','.join(listed)}"].append(name)
    return [
        CfnScalableTarget.ScheduledActionProperty(
            scheduled_action_name=f"minimum-{number}",
            schedule=f"cron({times} ? * {','.join(names)} *)",
            timezone=schedule.time_zone,
            scalable_target_action=CfnScalableTarget.ScalableTargetActionProperty(
                min_capacity=least
            ),
        )
        for number, ((least, times), names) in enumerate(days.items(), start=1)
    ]
