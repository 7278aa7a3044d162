"""SageMaker's inference components, whose copies start and stop on the mock's clock."""

import time

from tests.rehearsal.cloud.calls import RefusalError, named
from tests.rehearsal.cloud.endpoint import SECONDS
from tests.rehearsal.cloud.metrics import ComponentMetrics

_COPY_SECONDS, _INSTANCE_LINGERS = 180, 720


class Components:
    def __init__(self, cloud):
        self._cloud, self.all = cloud, {}

    def create_inference_component(self, caller, request):
        key = (caller.place, request["InferenceComponentName"])
        self.all[key] = component = Component(self._cloud, caller.place, request)
        self._cloud.clock.start(component.each_minute)
        return {}

    def describe_inference_component(self, caller, request):
        return self._named(caller, request).description()

    def update_inference_component(self, caller, request):
        self._named(caller, request).update(request)
        return {}

    def update_inference_component_runtime_config(self, caller, request):
        self._named(caller, request).scale(request["DesiredRuntimeConfig"]["CopyCount"])
        return {}

    def delete_inference_component(self, caller, request):
        self._named(caller, request).delete()
        return {}

    def stop(self):
        while self.all:
            self.all.popitem()[1].stop()

    def _named(self, caller, request):
        return named(self.all, caller.place, request["InferenceComponentName"])


class Component:
    """One container stands for all of its copies, and each copy has an instance."""

    def __init__(self, cloud, place, request):
        self._cloud, self.place, self.name = cloud, place, request["InferenceComponentName"]
        self._endpoint = named(cloud.sagemaker.endpoints, place, request["EndpointName"])
        self._specified = _specified(request)
        self.container = self.failure = None
        self.activities = []
        """What Application Auto Scaling has done to it."""
        self.copies, self.desired = 0, request["RuntimeConfig"]["CopyCount"]
        self.metrics, self._loading = ComponentMetrics(cloud.clock, self.name), False
        self._begin("Creating", self._create)

    def description(self):
        found = {
            "InferenceComponentName": self.name,
            "InferenceComponentStatus": self.status,
            "EndpointName": self._endpoint.name,
            "CreationTime": time.time(),
            "RuntimeConfig": {"DesiredCopyCount": self.desired, "CurrentCopyCount": self.copies},
            **self._specified,
        }
        return found | ({"FailureReason": self.failure} if self.failure else {})

    def scale(self, copies):
        self.desired, self.failure = copies, None
        self._begin("Updating", self._change, self._specified)

    def update(self, request):
        self.desired = request.get("RuntimeConfig", {}).get("CopyCount", self.desired)
        self.failure = None
        self._begin("Updating", self._change, _specified(request))

    def delete(self):
        self._begin("Deleting", self._delete)

    def stop(self):
        if container := self.container:
            self.container = None
            self._cloud.models.stop(container)

    def each_minute(self):
        while self._cloud.components.all.get((self.place, self.name)) is self:
            self.metrics.publish(self.copies, loading=self._loading)
            self._cloud.scaling.follow(self)
            self._cloud.clock.sleep(60, passive=True)

    def _begin(self, status, work, *arguments):
        self.status = status
        self._cloud.clock.start(work, *arguments)

    def _create(self):
        self._change(self._specified)
        self.status = "InService" if self.copies else "Failed"

    def _change(self, specified):
        """With no copy, nothing tries the model. A change that fails leaves all as it was."""
        delays = self._cloud.sagemaker.delays
        self._cloud.clock.sleep(delays.pop((self.name, "copy"), _COPY_SECONDS))
        try:
            container = self._start(specified) if self.desired else None
        except RefusalError as refusal:
            self.failure, self.desired = refusal.args[-1], self.copies
        else:
            self.stop()
            self.container, self.copies, self._specified = container, self.desired, specified
        self.status = "InService"
        self._cloud.clock.start(self._release_instances)

    def _start(self, specified):
        fleet = self._endpoint.fleet
        most = fleet.variant["ManagedInstanceScaling"]["MaxInstanceCount"]
        if self.desired + (self.copies if specified != self._specified else 0) > most:
            raise RefusalError("Failed", "Insufficient capacity: MaxInstanceCount has been reached")
        if self.desired > fleet.count:
            self._cloud.clock.sleep(SECONDS["provision"])
            self._endpoint.choose_type(fleet)
            fleet.count = self.desired
        self._loading = True
        self._cloud.clock.sleep(self._cloud.sagemaker.delays.pop((self.name, "load"), 0))
        self._loading = False
        first = (specified.get("Specifications") or [specified["Specification"]])[0]
        model = named(self._cloud.models.models, self.place, first["ModelName"])
        return self._cloud.models.start(self.place, model)

    def _release_instances(self):
        self._cloud.clock.sleep(_INSTANCE_LINGERS)
        if self.status == "InService":
            self._endpoint.fleet.count = self.copies

    def _delete(self):
        self._cloud.clock.sleep(SECONDS["delete"])
        self.stop()
        self._cloud.components.all.pop((self.place, self.name), None)


def _specified(request):
    return {key: it for key, it in request.items() if key.startswith("Specification")}
