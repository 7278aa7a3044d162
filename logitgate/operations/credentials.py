"""Connects to the account and region of an environment."""

from logitgate.aws.account import AccountError, Aws
from logitgate.manifest import Environment


def connect(name: str, environment: Environment) -> Aws:
    """Refuses credentials for an account other than the one that the environment names."""
    aws = Aws(environment.region)
    if environment.account not in (None, aws.account):
        raise AccountError(
            f"{name} is in account {environment.account}, but you are {aws.caller}",
            "set AWS_PROFILE to a profile of that account",
        )
    return aws
