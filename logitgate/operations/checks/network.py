"""Checks that instances in the environment's VPC can fetch their model from S3."""

from collections.abc import Iterator, Sequence

from logitgate.aws.account import Aws, Json
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.findings import CheckResult, failed, ok, unknown

_GATEWAY = "add an S3 gateway endpoint to its route table"
_HTTPS = 443


def check_vpc(deploy: Deploy) -> Iterator[CheckResult]:
    aws, vpc = deploy.aws, deploy.environment.vpc
    assert vpc
    subnets = _matching(aws, "describe_subnets", "Subnets", "subnet-id", vpc.subnets)
    groups = _matching(
        aws, "describe_security_groups", "SecurityGroups", "group-id", vpc.security_groups
    )
    found = [item["SubnetId"] for item in subnets] + [item["GroupId"] for item in groups]
    if absent := [name for name in (*vpc.subnets, *vpc.security_groups) if name not in found]:
        yield failed(f"{aws.region} has no {', '.join(absent)}", "correct the ids")
        return
    networks = sorted({item["VpcId"] for item in (*subnets, *groups)})
    if len(networks) > 1:
        cause = f"the subnets and security groups are in {' and '.join(networks)}"
        yield failed(cause, "take them all from one VPC")
        return
    zones = sorted({subnet["AvailabilityZone"] for subnet in subnets})
    if len(zones) < 2:
        yield failed(f"every subnet is in {zones[0]}", "add one in another zone")
    else:
        yield ok(f"the subnets are in {', '.join(zones)}")
    if not any(_lets_https_out(rule) for group in groups for rule in group["IpPermissionsEgress"]):
        yield failed("no security group lets HTTPS out", "allow port 443 to S3's prefix list")
    tables = _matching(aws, "describe_route_tables", "RouteTables", "vpc-id", networks)
    s3 = [
        endpoint
        for endpoint in _matching(aws, "describe_vpc_endpoints", "VpcEndpoints", "vpc-id", networks)
        if endpoint["ServiceName"].endswith(f".{aws.region}.s3")
        and endpoint["State"].lower() == "available"
    ]
    for subnet in vpc.subnets:
        yield _route_to_s3(subnet, _route_table(subnet, tables), s3)


def _matching(aws: Aws, method: str, key: str, field: str, values: Sequence[str]) -> list[Json]:
    return aws.pages("ec2", method, key, Filters=[{"Name": field, "Values": list(values)}])


def _lets_https_out(rule: Json) -> bool:
    protocol: str = rule["IpProtocol"]
    return protocol == "-1" or (protocol == "tcp" and rule["FromPort"] <= _HTTPS <= rule["ToPort"])


def _route_table(subnet: str, tables: list[Json]) -> Json:
    """Returns the subnet's own route table, or else the VPC's main one."""
    links = [(link, table) for table in tables for link in table["Associations"]]
    own = [table for link, table in links if link.get("SubnetId") == subnet]
    return (own or [table for link, table in links if link.get("Main")])[0]


def _route_to_s3(subnet: str, table: Json, s3: list[Json]) -> CheckResult:
    if any(table["RouteTableId"] in endpoint.get("RouteTableIds", []) for endpoint in s3):
        return ok(f"{subnet} reaches S3 through a gateway endpoint")
    if any(endpoint.get("PrivateDnsEnabled") for endpoint in s3 if endpoint.get("SubnetIds")):
        return ok(f"{subnet} reaches S3 through an interface endpoint")
    for route in table["Routes"]:
        if route.get("DestinationCidrBlock") != "0.0.0.0/0" or route.get("State") == "blackhole":
            continue
        if route.get("NatGatewayId"):
            return ok(f"{subnet} reaches S3 through {route['NatGatewayId']}")
        if route.get("GatewayId", "").startswith("igw-"):
            cause = f"{subnet} has only an internet gateway, and SageMaker takes no public address"
            return failed(cause, _GATEWAY)
        cause = f"{subnet}'s default route leads where this check cannot follow"
        return unknown(cause, f"make sure that it reaches S3, or {_GATEWAY}")
    return failed(f"{subnet} has no route to S3", _GATEWAY)
