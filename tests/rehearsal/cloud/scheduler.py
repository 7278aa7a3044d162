"""EventBridge Scheduler's recurring schedules, which call an AWS API in the schedule's role."""

from contextlib import suppress
from datetime import UTC, datetime

from tests.rehearsal.cloud import permissions
from tests.rehearsal.cloud.calls import Caller, RefusalError
from tests.support.aws_rules.scheduler import call_of

_UNITS = {"minute": 60, "hour": 3600, "day": 86_400}


class Scheduler:
    def __init__(self, cloud):
        self._cloud, self.schedules = cloud, {}

    def create_schedule(self, caller, request):
        self.schedules[caller.place, request["Name"]] = request
        self._cloud.clock.start(self._repeat, caller.place, request)
        return {}

    def delete_schedule(self, caller, request):
        del self.schedules[caller.place, request["Name"]]
        return {}

    def _repeat(self, place, schedule):
        cloud, role = self._cloud, Caller(place, schedule["Target"]["RoleArn"])
        count, unit = schedule["ScheduleExpression"].removeprefix("rate(")[:-1].split()
        start = datetime.fromisoformat(schedule["StartDate"])
        cloud.clock.sleep((start - datetime.now(UTC)).total_seconds(), passive=True)
        while (place, schedule["Name"]) in self.schedules:
            call = call_of(schedule["Target"])
            with suppress(RefusalError):
                cloud.iam.require(role, *permissions.of_call(place, *call))
                cloud.call(role, *call)
            cloud.clock.sleep(int(count) * _UNITS[unit.removesuffix("s")])
