"""SageMaker's API for endpoints and their configs. An endpoint really starts its image."""

import json
import secrets
import time
from contextlib import suppress

import httpx
from werkzeug import Response

from logitgate.aws import names
from tests.rehearsal.cloud.calls import Caller, RefusalError, named
from tests.rehearsal.cloud.endpoint import Endpoint, Fleet
from tests.support.log_patterns import metrics_of


class SageMaker:
    def __init__(self, cloud):
        self._cloud = cloud
        self._http = httpx.Client(trust_env=False, timeout=60)
        self.configs, self.endpoints, self.filters = {}, {}, {}
        self.sold_out, self.delays = set(), {}
        """By an endpoint's name and a phase, the seconds that the next such phase takes."""
        self.cleanups, self.leaks = 0, []
        """What fleets left behind, because their roles lost a grant too soon."""
        self._owed = 0
        self.tamper = None
        """Given, it may change each reply of a container."""

    def create_endpoint_config(self, caller, request):
        self.configs[caller.place, request["EndpointConfigName"]] = request
        return {}

    def describe_endpoint_config(self, caller, request):
        return named(self.configs, caller.place, request["EndpointConfigName"])

    def delete_endpoint_config(self, caller, request):
        del self.configs[caller.place, request["EndpointConfigName"]]
        return {}

    def create_endpoint(self, caller, request):
        key = (caller.place, request["EndpointName"])
        self.endpoints[key] = Endpoint(self._cloud, *key, self._fleet(caller.place, request))
        return {}

    def update_endpoint(self, caller, request):
        endpoint = named(self.endpoints, caller.place, request["EndpointName"])
        coming = self._fleet(caller.place, request)
        if request.get("RetainAllVariantProperties"):
            coming.count = endpoint.fleet.count
            anew = str(request.get("ExcludeRetainedVariantProperties"))
            if coming.shadow and endpoint.fleet.shadow and "DesiredWeight" not in anew:
                coming.shadow.weight = endpoint.fleet.shadow.weight
        if endpoint.component:
            coming.count = endpoint.fleet.count
        endpoint.update(coming, request.get("DeploymentConfig", {}))
        return {}

    def delete_endpoint(self, caller, request):
        """SageMaker deregisters a scalable target with the caller's own permissions."""
        variants = f"endpoint/{request['EndpointName']}/"
        if any(it.startswith(variants) for _, it in list(self._cloud.scaling.targets)):
            self._cloud.iam.require(caller, "application-autoscaling:DeregisterScalableTarget")
        named(self.endpoints, caller.place, request["EndpointName"]).delete()
        return {}

    def describe_endpoint(self, caller, request):
        return named(self.endpoints, caller.place, request["EndpointName"]).description()

    def list_endpoints(self, caller, request):
        here = [it for it in list(self.endpoints.values()) if it.place == caller.place]
        wanted = request.get("NameContains", "")
        return {"Endpoints": [it.description() for it in here if wanted in it.name]}

    def stop(self):
        self._cloud.components.stop()
        while self.endpoints:
            self.endpoints.popitem()[1].stop()

    def invoke(self, place, name, body):
        hosted = named(self.endpoints, place, name)
        fleet = hosted.serving
        if not (container := hosted.container):
            raise RefusalError("ValidationError", f"Endpoint {name} not found.")
        kind = {"Content-Type": "application/json"}
        if (shadow := fleet.shadow) and self._copies(shadow.weight / fleet.weight):
            with suppress(httpx.TransportError):
                self._http.post(f"{shadow.container.url}/invocations", content=body, headers=kind)
        try:
            reply = self._http.post(f"{container.url}/invocations", content=body, headers=kind)
            status, text = reply.status_code, reply.text
        except httpx.TransportError:
            status, text = 0, ""
        if status == 200:
            return Response(self.tamper(text) if self.tamper else text, headers=kind)
        wrapped = {"Message": text, "OriginalStatusCode": status, "OriginalMessage": text}
        return Response(json.dumps(wrapped), 424, {"x-amzn-ErrorType": "ModelError"})

    def keep_shipping_logs(self, place, name):
        """Ships again whenever the log is searched, as a line may be written after its reply."""

        def ship(_, action, resource):
            if action in ("sagemaker:InvokeEndpoint", "logs:FilterLogEvents"):
                self.ship_logs(place, name)

        self._cloud.watchers.append(ship)

    def ship_logs(self, place, name, last=20):
        """What SageMaker and CloudWatch do within a minute or so."""
        hosted = self.endpoints[place, name]
        group = (
            f"/aws/sagemaker/{'InferenceComponents' if hosted.component else 'Endpoints'}/{name}"
        )
        stream = {"logGroupName": group, "logStreamName": secrets.token_hex(4)}
        arn = place.arn("logs", f"log-group:{group}:log-stream:{stream['logStreamName']}")
        self._cloud.iam.require(hosted.role, "logs:PutLogEvents", arn)
        shadow = hosted.serving.shadow
        containers = filter(None, [hosted.container, shadow and shadow.container])
        lines = [line for it in containers for line in it.log.read_text().splitlines()[-last:]]
        logs, cloudwatch = (self._cloud.client(it, place) for it in ("logs", "cloudwatch"))
        logs.create_log_stream(**stream)
        now = int(time.time() * 1000)
        logs.put_log_events(
            **stream, logEvents=[{"timestamp": now, "message": it} for it in lines if it]
        )
        variant = {"EndpointName": name, "VariantName": names.VARIANT}
        variant = {"InferenceComponentName": name} if hosted.component else variant
        dimensions = [{"Name": key, "Value": value} for key, value in variant.items()]
        invoked = {"MetricName": "Invocations", "Value": 1, "Dimensions": dimensions}
        cloudwatch.put_metric_data(Namespace="AWS/SageMaker", MetricData=[invoked])
        if hosted.component:
            memory = invoked | {"MetricName": "MemoryUtilizationNormalized"}
            cloudwatch.put_metric_data(Namespace=group.rpartition("/")[0], MetricData=[memory])
        for item in self.filters.values():
            data = [datum for line in lines for datum in metrics_of([item], line)]
            namespace = item["MetricTransformations"][0]["MetricNamespace"]
            # botocore would compress a longer request, which moto cannot read.
            for start in range(0, len(data), 20) if item["LogGroupName"] == group else ():
                cloudwatch.put_metric_data(Namespace=namespace, MetricData=data[start : start + 20])

    def _copies(self, share):
        """Says whether a shadow gets this request. It gets exactly its share of them."""
        copy, self._owed = divmod(self._owed + share, 1)
        return copy

    def _fleet(self, place, request):
        config = self.configs[place, request["EndpointConfigName"]]
        [variant] = config["ProductionVariants"]
        if "ModelName" not in variant:
            return Fleet(config, config, variant["InitialInstanceCount"])
        model = named(self._cloud.models.models, place, variant["ModelName"])
        guard = request.get("DeploymentConfig", {}).get("AutoRollbackConfiguration", {})
        for alarm in guard.get("Alarms", []):
            arn = place.arn("cloudwatch", f"alarm:{alarm['AlarmName']}")
            role = Caller(place, model["ExecutionRoleArn"])
            self._cloud.iam.require(role, "cloudwatch:DescribeAlarms", arn)
        fleet = Fleet(config, model, variant["InitialInstanceCount"])
        for it in config.get(key := "ShadowProductionVariants", []):
            own = named(self._cloud.models.models, place, it["ModelName"])
            count, weight = it["InitialInstanceCount"], it["InitialVariantWeight"]
            fleet.shadow = Fleet(config, own, count, key=key, weight=weight)
        return fleet
