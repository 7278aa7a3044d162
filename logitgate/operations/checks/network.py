"""Checks that instances in the environment's VPC can fetch their model from S3."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from logitgate.aws.account import Aws, Json
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.findings import CheckResult, failed, ok, unknown

_GATEWAY = "add an S3 gateway endpoint to its route table"
_HTTPS = 443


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
