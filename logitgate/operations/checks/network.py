"""Checks that instances in a VPC can fetch their model, and that builds can reach their hosts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from logitgate.aws.account import Aws, Json
from logitgate.aws.instances import Hardware
from logitgate.manifest import Manifest
from logitgate.manifest.lineage import image_upstream_of, upstream_of
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.findings import CheckResult, failed, ok, unknown, warning
from logitgate.releases.build_inputs import ImageInputs, image_inputs, model_input
from logitgate_build.artifacts import HubSource, UrlSource, parse_source
from logitgate_build.context import private_repository
from logitgate_build.docker.headers import UPSTREAM
from logitgate_build.mirrors import CodeArtifactIndex, Mirror
from logitgate_build.streams import PUBLIC_HUB

_GATEWAY = "add an S3 gateway endpoint to its route table"
_HTTPS = 443

_GALLERY = "public.ecr.aws"
_REDIRECTS = ", and the hosts to which it redirects"


@dataclass(frozen=True, kw_only=True)
class VpcLayout:
    """What EC2 says of some subnets and security groups, and of the VPC that holds them."""

    id: str
    region: str
    zones: list[str]
    lets_https_out: bool
    tables: list[Json]
    endpoints: list[Json]

    def route_table(self, subnet: str) -> Json:
        """Returns the subnet's own route table, or else the VPC's main one."""
        links = [(link, table) for table in self.tables for link in table["Associations"]]
        own = [table for link, table in links if link.get("SubnetId") == subnet]
        return (own or [table for link, table in links if link.get("Main")])[0]

    def endpoint_kind(self, service: str, table: Json) -> str | None:
        """Describes the endpoint through which the table's subnets reach a service, if any."""
        name = f".{self.region}.{service}"
        found = [it for it in self.endpoints if it["ServiceName"].endswith(name)]
        if any(table["RouteTableId"] in it.get("RouteTableIds", []) for it in found):
            return "a gateway endpoint"
        if any(it.get("PrivateDnsEnabled") for it in found if it.get("SubnetIds")):
            return "an interface endpoint"
        return None


def check_vpc(deploy: Deploy) -> Iterator[CheckResult]:
    vpc = deploy.environment.vpc
    assert vpc
    layout = examine_vpc(deploy.aws, vpc.subnets, vpc.security_groups)
    if isinstance(layout, CheckResult):
        yield layout
        return
    if len(layout.zones) < 2:
        yield failed(f"every subnet is in {layout.zones[0]}", "add one in another zone")
    else:
        yield ok(f"the subnets are in {', '.join(layout.zones)}")
    if not layout.lets_https_out:
        yield failed("no security group lets HTTPS out", "allow port 443 to S3's prefix list")
    for subnet in vpc.subnets:
        yield _route_to_s3(subnet, layout)


def examine_vpc(
    aws: Aws, subnet_ids: Sequence[str], group_ids: Sequence[str]
) -> VpcLayout | CheckResult:
    """Returns the layout, or a failure unless the subnets and groups all exist in one VPC."""
    subnets = _matching(aws, "describe_subnets", "Subnets", "subnet-id", subnet_ids)
    groups = _matching(aws, "describe_security_groups", "SecurityGroups", "group-id", group_ids)
    found = [item["SubnetId"] for item in subnets] + [item["GroupId"] for item in groups]
    if absent := [name for name in (*subnet_ids, *group_ids) if name not in found]:
        return failed(f"{aws.region} has no {', '.join(absent)}", "correct the ids")
    networks = sorted({item["VpcId"] for item in (*subnets, *groups)})
    if len(networks) > 1:
        cause = f"the subnets and security groups are in {' and '.join(networks)}"
        return failed(cause, "take them all from one VPC")
    rules = [rule for group in groups for rule in group["IpPermissionsEgress"]]
    endpoints = _matching(aws, "describe_vpc_endpoints", "VpcEndpoints", "vpc-id", networks)
    return VpcLayout(
        id=networks[0],
        region=aws.region,
        zones=sorted({subnet["AvailabilityZone"] for subnet in subnets}),
        lets_https_out=any(map(_lets_https_out, rules)),
        tables=_matching(aws, "describe_route_tables", "RouteTables", "vpc-id", networks),
        endpoints=[it for it in endpoints if it["State"].lower() == "available"],
    )


def default_route(table: Json) -> Json | None:
    routes = [it for it in table["Routes"] if it.get("DestinationCidrBlock") == "0.0.0.0/0"]
    return next((it for it in routes if it.get("State") != "blackhole"), None)


def _matching(aws: Aws, method: str, key: str, field: str, values: Sequence[str]) -> list[Json]:
    return aws.pages("ec2", method, key, Filters=[{"Name": field, "Values": list(values)}])


def _lets_https_out(rule: Json) -> bool:
    protocol: str = rule["IpProtocol"]
    return protocol == "-1" or (protocol == "tcp" and rule["FromPort"] <= _HTTPS <= rule["ToPort"])


def _route_to_s3(subnet: str, layout: VpcLayout) -> CheckResult:
    table = layout.route_table(subnet)
    if kind := layout.endpoint_kind("s3", table):
        return ok(f"{subnet} reaches S3 through {kind}")
    if not (route := default_route(table)):
        return failed(f"{subnet} has no route to S3", _GATEWAY)
    if route.get("NatGatewayId"):
        return ok(f"{subnet} reaches S3 through {route['NatGatewayId']}")
    if route.get("GatewayId", "").startswith("igw-"):
        cause = f"{subnet} has only an internet gateway, and SageMaker takes no public address"
        return failed(cause, _GATEWAY)
    cause = f"{subnet}'s default route leads where this check cannot follow"
    return unknown(cause, f"make sure that it reaches S3, or {_GATEWAY}")


@dataclass(frozen=True)
class BuildHost:
    name: str
    """The host's name, or a description of it where a tool's own settings choose the host."""
    uses: tuple[str, ...]
    service: str | None = None
    """For a host of AWS, the end of the name of its VPC endpoint, such as ecr.dkr."""
    region: str | None = None
    mirror_key: str | None = None
    """For a host on the internet, the key of `builds` that replaces it."""


def build_hosts(manifest: Manifest, environment: str, account: str, region: str) -> list[BuildHost]:
    """Lists the hosts that a deploy contacts from CodeBuild if nothing has been built yet."""
    hosts: dict[str, BuildHost] = {}
    for host in _Contacts(manifest, environment, account, region).all():
        uses = (*hosts[host.name].uses, *host.uses) if host.name in hosts else host.uses
        hosts[host.name] = replace(host, uses=tuple(dict.fromkeys(uses)))
    return list(hosts.values())


class _Contacts:
    def __init__(self, manifest: Manifest, name: str, account: str, region: str) -> None:
        self._manifest, self._name, self._account, self._region = manifest, name, account, region
        self._environment = manifest.environments[name]
        self._settings = self._environment.builds

    def all(self) -> Iterator[BuildHost]:
        yield self._aws("s3", "the job and its results")
        yield self._aws("logs", "the log")
        yield self._aws("ecr.api", "images")
        yield from self._python_index()
        for key, entry in sorted(self._environment.endpoints.items()):
            if upstream := image_upstream_of(self._manifest, self._name, key):
                there = self._region_of(upstream)
                yield self._aws("ecr.api", f"the images of {upstream}", there)
                yield self._aws("s3", f"the images of {upstream}", there)
            else:
                runtime = self._manifest.runtimes[entry.runtime]
                inputs = image_inputs(self._settings, runtime, adapter=entry.kind != "chat")
                yield from self._image(entry.runtime, inputs)
            if upstream := upstream_of(self._manifest, self._name, key):
                yield self._aws("s3", f"the models of {upstream}", self._region_of(upstream))
            else:
                yield from self._model(entry.model)
            if shadow := entry.shadow_fleet:
                yield from self._model(shadow.model)

    def _python_index(self) -> Iterator[BuildHost]:
        url, use = self._settings.python_index, "Python packages"
        if index := CodeArtifactIndex.at(url):
            yield self._aws("codeartifact.api", "the index's token", index.region)
            yield BuildHost(_host(url), (use,), "codeartifact.repositories", index.region)
        elif url:
            yield BuildHost(_host(url), (use,))
            yield from self._login(Mirror.PYTHON_INDEX)
        else:
            yield BuildHost("the default package index", (use,), mirror_key="python_index")

    def _image(self, runtime: str, inputs: ImageInputs) -> Iterator[BuildHost]:
        own = f"{self._account}.dkr.ecr.{_domain(self._region)}"
        yield BuildHost(own, ("the new image",), "ecr.dkr", self._region)
        host = inputs.repository.partition("/")[0]
        use = f"the {'prebuilt image' if inputs.prebuilt else 'runtime'} {runtime}"
        if private := private_repository(inputs.repository):
            yield BuildHost(host, (use,), "ecr.dkr", private[1])
            yield self._aws("ecr.api", "images", private[1])
            yield self._aws("s3", "the layers of images", private[1])
        elif host == _GALLERY:
            yield BuildHost(host + _REDIRECTS, (use,), mirror_key="registry")
        else:
            yield BuildHost(host, (use,))
        yield from self._login(Mirror.REGISTRY, Mirror.SYSTEM_PACKAGES)
        if inputs.compiles:
            yield from self._compiler(inputs, self._manifest.hardware(runtime))

    def _compiler(self, inputs: ImageInputs, hardware: Hardware) -> Iterator[BuildHost]:
        uses = ("a C compiler",)
        if inputs.system_packages:
            yield BuildHost(_host(inputs.system_packages), uses)
        else:
            for owner in ("Amazon Linux", "NVIDIA")[: 2 if hardware is Hardware.CUDA else 1]:
                yield BuildHost(f"{owner}'s package repository", uses, mirror_key="system_packages")
        use = "llama.cpp's headers"
        if inputs.llama_source:
            yield self._aws("s3", use)
        else:
            yield BuildHost(_host(UPSTREAM) + _REDIRECTS, (use,), mirror_key="sources")

    def _model(self, name: str) -> Iterator[BuildHost]:
        source = parse_source(model_input(self._settings, self._manifest.models[name]).source)
        use = f"the model {name}"
        if isinstance(source, HubSource):
            yield BuildHost(_host(PUBLIC_HUB) + _REDIRECTS, (use,), mirror_key="sources")
        elif isinstance(source, UrlSource):
            yield BuildHost(_host(source.url), (use,))
        else:
            yield self._aws("s3", use)
        if self._environment.hub_token_secret:  # CodeBuild reads it even if no model needs it.
            yield self._aws("secretsmanager", "the hub's token")

    def _login(self, *mirrors: Mirror) -> Iterator[BuildHost]:
        if self._settings.secrets.keys() & mirrors:
            yield self._aws("secretsmanager", "the mirrors' logins")

    def _region_of(self, environment: str) -> str:
        return self._manifest.environments[environment].region or self._region

    def _aws(self, service: str, use: str, region: str | None = None) -> BuildHost:
        prefix = {"ecr.api": "api.ecr", "codeartifact.api": "codeartifact"}.get(service, service)
        region = region or self._region
        # In us-east-1, boto3 calls S3 by its global name.
        domain = "amazonaws.com" if (service, region) == ("s3", "us-east-1") else _domain(region)
        return BuildHost(f"{prefix}.{domain}", (use,), service, region)


def _domain(region: str) -> str:
    return f"{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")


def _host(url: str | None) -> str:
    return urlsplit(url or "").netloc


def list_hosts(deploy: Deploy) -> Iterator[CheckResult]:
    for host in _hosts(deploy):
        yield ok(f"{host.name}: {', '.join(host.uses)}")


def check_build_vpc(deploy: Deploy) -> Iterator[CheckResult]:
    """Checks routes and endpoints. Whether a mirror of your own answers, only a build can tell."""
    vpc, region, hosts = deploy.environment.builds.vpc, deploy.aws.region, _hosts(deploy)
    assert vpc
    local = [it for it in hosts if it.region == region]
    services = dict.fromkeys(f"com.amazonaws.{region}.{it.service}" for it in local)
    yield ok(f"without a NAT gateway, builds need the endpoints {', '.join(services)}")
    layout = examine_vpc(deploy.aws, vpc.subnets, vpc.security_groups)
    if isinstance(layout, CheckResult):
        yield layout
    elif layout.id != vpc.id:
        yield failed(f"the subnets are in {layout.id}, not {vpc.id}", "correct builds.vpc.id")
    elif not layout.lets_https_out:
        yield failed("no security group lets HTTPS out", "allow port 443 to the listed hosts")
    else:
        # Subnets that share a route table have the same faults, which are reported once.
        groups: dict[str, list[str]] = {}
        for subnet in vpc.subnets:
            groups.setdefault(layout.route_table(subnet)["RouteTableId"], []).append(subnet)
        for subnets in groups.values():
            yield from _check_routes(layout, subnets, hosts, region)


def _check_routes(
    layout: VpcLayout, subnets: list[str], hosts: list[BuildHost], region: str
) -> Iterator[CheckResult]:
    table, place = layout.route_table(subnets[0]), " and ".join(subnets)
    route: Json = default_route(table) or {}
    if nat := route.get("NatGatewayId"):
        yield ok(f"builds in {place} have a way out through {nat}")
        return
    # An internet gateway is of no use, because a build gets no public address.
    leads_elsewhere = bool(route) and not route.get("GatewayId", "").startswith("igw-")
    verdict = unknown if leads_elsewhere else failed
    lacks = f"builds in {place} have no {'known ' if leads_elsewhere else ''}way to"
    faults = []
    for host in hosts:
        if host.mirror_key:
            faults.append(verdict(f"{lacks} {host.name}", f"set builds.{host.mirror_key}"))
        elif host.service and host.region != region:
            fix = "add a NAT gateway or another route to that region, if there is none"
            faults.append(warning(f"no endpoint in {region} leads to {host.name}", fix))
        elif host.service and not layout.endpoint_kind(host.service, table):
            kind = "a gateway endpoint" if host.service == "s3" else "an endpoint with private DNS"
            fix = f"add {kind} for com.amazonaws.{region}.{host.service}"
            faults.append(verdict(f"{lacks} {host.name}", fix))
    yield from faults or [ok(f"builds in {place} have every endpoint that they need")]


def _hosts(deploy: Deploy) -> list[BuildHost]:
    return build_hosts(deploy.manifest, deploy.name, deploy.aws.account, deploy.aws.region)
