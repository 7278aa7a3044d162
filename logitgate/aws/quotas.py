"""An account's service quotas, by name."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from logitgate.aws.account import AbsentError, Aws, AwsError, Json, aws_errors

_ENDPOINT_USAGE = {
    "ml.c6i.large": "L-3C2EBC55",
    "ml.c6i.xlarge": "L-28FF72CA",
    "ml.c6i.2xlarge": "L-4FDB33AC",
    "ml.c6i.4xlarge": "L-B5612E02",
    "ml.c6i.8xlarge": "L-18904FF8",
    "ml.c7g.large": "L-3F48ACC6",
    "ml.c7g.xlarge": "L-4A5B28AA",
    "ml.c7g.2xlarge": "L-85DBDADC",
    "ml.c7g.4xlarge": "L-52FB7989",
    "ml.c7i.4xlarge": "L-8C4E467D",
    "ml.g4dn.xlarge": "L-B67CFA0C",
    "ml.g4dn.2xlarge": "L-EA346344",
    "ml.g4dn.4xlarge": "L-31522FA6",
    "ml.g5.xlarge": "L-1928E07B",
    "ml.g5.2xlarge": "L-9614C779",
    "ml.g5.4xlarge": "L-C1B9A48D",
    "ml.g6.xlarge": "L-D470D954",
    "ml.g6.2xlarge": "L-98BDE811",
    "ml.g6.4xlarge": "L-DFB10FDE",
    "ml.g6e.xlarge": "L-B0729CB4",
    "ml.g6e.2xlarge": "L-F8D7F460",
    "ml.g6e.4xlarge": "L-93531071",
}

TOTAL_QUOTA = "Number of instances across active endpoints"

LOOKUP_SECONDS = 35


def type_quota(instance_type: str) -> str:
    return f"{instance_type} for endpoint usage"


QUOTA_CODES = {
    ("sagemaker", TOTAL_QUOTA): "L-7A3DF611",
    **{("sagemaker", type_quota(it)): code for it, code in _ENDPOINT_USAGE.items()},
}
"""A code gets its quota in one call, where a listing can take minutes.

The codes are from published output of `aws service-quotas list-service-quotas`. A wrong one costs
only time, since an answer counts under the name that AWS gives it.
"""
"""Each code, by its service and its quota's name."""


@dataclass(frozen=True)
class Quota:
    value: int
    service: str
    code: str
    region: str

    def request(self, value: int) -> str:
        """Returns the AWS CLI command that asks for this quota to be raised to `value`."""
        return (
            f"aws service-quotas request-service-quota-increase --region {self.region} "
            f"--service-code {self.service} --quota-code {self.code} --desired-value {value}"
        )


class Quotas(dict[str, Quota]):
    """The quotas that a lookup found, by name."""

    problem: AwsError | None = None
    """Why the lookup ended early. Without a problem, a quota that is missing does not exist."""


def service_quotas(
    aws: Aws, service: str, wanted: Collection[str], *, seconds: float = LOOKUP_SECONDS
) -> Quotas:
    """Returns those of the `wanted` quotas that can be found within `seconds`.

    Where the account has no value of its own, a quota has AWS's default.
    """
    found: dict[str, Quota] = {}
    errors: list[Exception] = []
    abandoned = threading.Event()

    def search() -> None:
        try:
            for items in _answers(aws, service, wanted):
                for item in items:
                    if "Value" in item and item["QuotaName"] in wanted:
                        quota = Quota(int(item["Value"]), service, item["QuotaCode"], aws.region)
                        found.setdefault(item["QuotaName"], quota)
                if abandoned.is_set() or found.keys() >= set(wanted):
                    return
        except Exception as error:
            errors.append(error)

    # One page with its retries can take a minute, so only a thread can keep to the time.
    thread = threading.Thread(target=search, daemon=True)
    thread.start()
    thread.join(seconds)
    late, quotas = thread.is_alive(), Quotas(found)
    abandoned.set()
    if late:
        cause = f"Service Quotas did not list it within {seconds:g} s"
        quotas.problem = AwsError(cause, "look it up in the Service Quotas console")
    elif errors:
        if not (quotas and isinstance(errors[0], AwsError)):
            raise errors[0]
        quotas.problem = errors[0]
    return quotas


def _answers(aws: Aws, service: str, wanted: Collection[str]) -> Iterator[list[Json]]:
    """Yields the quotas in each of AWS's answers: first those with known codes, then all."""
    for name in wanted:
        if code := QUOTA_CODES.get((service, name)):
            yield _by_code(aws, service, code)
    for method in ("list_service_quotas", "list_aws_default_service_quotas"):
        with aws_errors(f"call service-quotas {method.replace('_', '-')}"):
            pages = aws.client("service-quotas").get_paginator(method)
            for page in pages.paginate(ServiceCode=service, MaxResults=100):
                yield page.get("Quotas", [])


def _by_code(aws: Aws, service: str, code: str) -> list[Json]:
    """Returns the quota, or nothing if it has to be found in the listing after all."""
    for method in ("get_service_quota", "get_aws_default_service_quota"):
        try:
            quota = aws.call("service-quotas", method, ServiceCode=service, QuotaCode=code)
        except AbsentError:
            continue
        except AwsError as error:
            if not error.code:
                raise
            break  # A pipeline's role from an earlier release may only list.
        if "Value" in quota.get("Quota", {}):
            return [quota["Quota"]]
    return []
