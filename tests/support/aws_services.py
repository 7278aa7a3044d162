"""Stand-ins on loopback for what moto lacks: quotas, the Price List, and SageMaker's pools.

Every request is checked against the table of rules, and every reply against botocore's model.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import botocore.session
from botocore import xform_name
from botocore.validate import validate_parameters

from logitgate.aws import names
from logitgate.aws.quotas import QUOTA_CODES
from tests.support.assembly import ACCOUNT, REGION
from tests.support.aws_rules import RefusalError, check_request
from tests.support.file_server import Answer, FileServer, Seen

Json = dict[str, Any]

_BOTOCORE = botocore.session.get_session()


class JsonService(FileServer):
    """Answers each operation with the method of its name. Those in `denied` are refused."""

    SERVICE: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self._model = _BOTOCORE.get_service_model(self.SERVICE)
        self.variable = "AWS_ENDPOINT_URL_" + self._model.service_id.upper().replace(" ", "_")
        self.denied: set[str] = set()
        self.routes["/"] = self._reply

    def carry_out(self, operation: str, request: Json) -> Json:
        check_request(self.SERVICE, operation, request, self.look)
        return getattr(self, xform_name(operation))(request)

    def look(self, action: str, /, **request: Any) -> Json | None:
        """Describes this service to a rule."""
        try:
            return getattr(self, xform_name(action.partition(":")[2]))(request)
        except RefusalError:
            return None

    def _reply(self, request: Seen) -> Answer:
        operation = request.headers["X-Amz-Target"].partition(".")[2]
        try:
            if operation in self.denied:
                raise RefusalError("AccessDeniedException", f"you may not perform {operation}")
            reply = self.carry_out(operation, json.loads(request.body))
        except RefusalError as refusal:
            code, message = refusal.args
            return Answer(json.dumps({"__type": code, "message": message}).encode(), 400)
        validate_parameters(reply, self._model.operation_model(operation).output_shape)
        return Answer(json.dumps(reply).encode())


def _page(key: str, items: Sequence[Any], request: Json) -> Json:
    """Two items at a time, so that a caller who ignores the token is found out."""
    start = int(request.get("NextToken", 0))
    more = {"NextToken": str(start + 2)} if items[start + 2 :] else {}
    return {key: items[start : start + 2], **more}


class ServiceQuotas(JsonService):
    """`applied` and `defaults` map a service's code to its quotas' names and values."""

    SERVICE = "service-quotas"

    def __init__(self, instance_types: Sequence[str] = ()) -> None:
        """An account with room for those types."""
        super().__init__()
        builds = "Concurrently running builds for {}/Small environment"
        self.applied = {
            "sagemaker": {f"{name} for endpoint usage": 8 for name in instance_types},
            "codebuild": {builds.format(platform): 1 for platform in ("Linux", "ARM")},
        }
        self.defaults = {"sagemaker": {"Number of instances across active endpoints": 20}}

    def list_service_quotas(self, request: Json) -> Json:
        return self._list(self.applied, request)

    def list_aws_default_service_quotas(self, request: Json) -> Json:
        return self._list(self.defaults, request)

    def get_service_quota(self, request: Json) -> Json:
        return self._get(self.applied, request)

    def get_aws_default_service_quota(self, request: Json) -> Json:
        return self._get(self.defaults, request)

    def _list(self, quotas: Mapping[str, Mapping[str, int]], request: Json) -> Json:
        return _page("Quotas", self._items(quotas, request["ServiceCode"]), request)

    def _get(self, quotas: Mapping[str, Mapping[str, int]], request: Json) -> Json:
        for item in self._items(quotas, request["ServiceCode"]):
            if item["QuotaCode"] == request["QuotaCode"]:
                return {"Quota": item}
        raise RefusalError("NoSuchResourceException", "The specified quota does not exist.")

    def _items(self, quotas: Mapping[str, Mapping[str, int]], service: str) -> list[Json]:
        return [
            {
                "QuotaName": name,
                "QuotaCode": QUOTA_CODES.get((service, name), f"L-{index}"),
                "Value": float(value),
            }
            for index, (name, value) in enumerate(quotas.get(service, {}).items())
        ]


class PriceList(JsonService):
    """`regions` maps an instance type to the regions that host it."""

    SERVICE = "pricing"

    def __init__(self, instance_types: Sequence[str] = ()) -> None:
        super().__init__()
        self.regions = {name: ["us-west-2", "eu-west-1", REGION] for name in instance_types}

    def get_products(self, request: Json) -> Json:
        wanted = {term["Field"]: term["Value"] for term in request["Filters"]}
        products = [
            {"instanceName": name, "regionCode": region, "component": "Hosting"}
            for name, regions in self.regions.items()
            for region in regions
        ]
        found = [item for item in products if wanted.items() <= item.items()]
        texts = [json.dumps({"product": {"attributes": item}}) for item in found]
        return _page("PriceList", texts, request)


class SageMaker(JsonService):
    """Describes the endpoints that a test `add`s."""

    SERVICE = "sagemaker"
    IMAGE = f"{ACCOUNT}.dkr.ecr.{REGION}.amazonaws.com/logitgate/dev/cpu@sha256:{'a' * 64}"

    def __init__(self) -> None:
        super().__init__()
        self.endpoints: dict[str, Json] = {}
        self.configs: dict[str, Json] = {}
        self.models: dict[str, Json] = {}
        self._tags: dict[str, list[Json]] = {}

    def add(
        self,
        name: str,
        pools: Mapping[str, int],
        *,
        release: str | None = None,
        fleet: str | None = None,
        environment: Mapping[str, str] | None = None,
        **described: Any,
    ) -> Json:
        """`pools` are in order of preference. Returns the description, for a test to change."""
        asked: Json = {"VariantName": names.VARIANT, "ModelName": name}
        running: Json = {
            "VariantName": names.VARIANT,
            "CurrentInstanceCount": sum(pools.values()),
            "DeployedImages": [{"SpecifiedImage": self.IMAGE, "ResolvedImage": self.IMAGE}],
        }
        if len(pools) == 1:
            [asked["InstanceType"]] = pools
        else:  # Nothing promises an order.
            ranked = [{"InstanceType": it, "Priority": n} for n, it in enumerate(pools, start=1)]
            asked["InstancePools"] = ranked[::-1]
            running["InstancePools"] = [
                {"InstanceType": it, "CurrentInstanceCount": count} for it, count in pools.items()
            ]
        container = {"Image": self.IMAGE, "Environment": dict(environment or {})}
        self.models[name] = _made("Model", name, PrimaryContainer=container)
        tags = [{"Key": names.RELEASE_TAG, "Value": release}] if release else []
        tags += [{"Key": names.FLEET_TAG, "Value": fleet}] if fleet else []
        self._tags[self.models[name]["ModelArn"]] = tags
        self.configs[name] = _made("EndpointConfig", name, ProductionVariants=[asked])
        self.endpoints[name] = _made(
            "Endpoint",
            name,
            EndpointConfigName=name,
            EndpointStatus="InService",
            LastModifiedTime=0,
            ProductionVariants=[running],
        )
        self.endpoints[name] |= described
        return self.endpoints[name]

    def describe_endpoint(self, request: Json) -> Json:
        return _named(self.endpoints, request["EndpointName"])

    def describe_endpoint_config(self, request: Json) -> Json:
        return _named(self.configs, request["EndpointConfigName"])

    def describe_model(self, request: Json) -> Json:
        return _named(self.models, request["ModelName"])

    def list_tags(self, request: Json) -> Json:
        return _page("Tags", self._tags[request["ResourceArn"]], request)

    def list_endpoints(self, request: Json) -> Json:
        keys = ("EndpointName", "EndpointArn", "EndpointStatus", "CreationTime", "LastModifiedTime")
        summaries = [
            {key: item[key] for key in keys}
            for name, item in self.endpoints.items()
            if request.get("NameContains", "") in name
        ]
        return _page("Endpoints", summaries, request)


def _made(kind: str, name: str, **fields: Any) -> Json:
    arn = f"arn:aws:sagemaker:{REGION}:{ACCOUNT}:{xform_name(kind, '-')}/{name}"
    return {f"{kind}Name": name, f"{kind}Arn": arn, "CreationTime": 0, **fields}


def _named(things: Mapping[str, Json], name: str) -> Json:
    if name not in things:
        raise RefusalError("ValidationException", f'Could not find "{name}".')
    return things[name]
