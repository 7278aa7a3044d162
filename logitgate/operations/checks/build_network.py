"""Lists the hosts that the builds contact, and checks that their VPC has a way to each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from logitgate.aws.account import Json
from logitgate.aws.instances import Hardware
from logitgate.manifest import Manifest
from logitgate.manifest.lineage import image_upstream_of, upstream_of
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.checks.network import VpcLayout, default_route, examine_vpc
from logitgate.operations.findings import CheckResult, failed, ok, unknown, warning
from logitgate.releases.build_inputs import ImageInputs, image_inputs, model_input
from logitgate_build.artifacts import HubSource, UrlSource, parse_source
from logitgate_build.context import private_repository
from logitgate_build.docker.headers import UPSTREAM
from logitgate_build.mirrors import CodeArtifactIndex, Mirror
from logitgate_build.streams import PUBLIC_HUB

_GALLERY = "public.ecr.aws"
_REDIRECTS = ", and the hosts to which it redirects"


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
