"""An account's service quotas, by name."""

from collections.abc import Collection
from dataclasses import dataclass

from logitgate.aws.account import Aws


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


def service_quotas(aws: Aws, service: str, wanted: Collection[str]) -> dict[str, Quota]:
    """Returns the account's quotas for a service, by name.

    If one of the `wanted` names is not among them, AWS's defaults fill the gaps.
    """
    quotas: dict[str, Quota] = {}
    for method in ("list_service_quotas", "list_aws_default_service_quotas"):
        listed = aws.pages("service-quotas", method, "Quotas", ServiceCode=service, MaxResults=100)
        for item in listed:
            if "Value" in item:
                quota = Quota(int(item["Value"]), service, item["QuotaCode"], aws.region)
                quotas.setdefault(item["QuotaName"], quota)
        if all(name in quotas for name in wanted):
            break
    return quotas
