"""Connects to the account and region of an environment."""

from logitgate.aws.account import AccountError, Aws
from logitgate.manifest import Environment


def connect(name: str, environment: Environment) -> Aws:
    """Connects to the environment's region, refusing credentials for any account but its own."""
    aws = Aws(environment.region)
    if environment.account not in (None, aws.account):
        raise AccountError(
            f"{name} is in account {environment.account}, but you are {aws.caller}",
            "set AWS_PROFILE to a profile of that account",
        )
    return aws
