"""A throwaway endpoint for one instance type, as `certify --each-pool` asks the CDK app for it."""

from logitgate.aws import names
from logitgate.releases.served import StoredRecord

CONTEXT_KEY = "candidate"


class Candidate(StoredRecord):
    id: str
    host: str
    """The environment whose account, storage and network it uses."""
    environment: str
    """The one whose `endpoint` it stands for."""
    endpoint: str
    instance_type: str

    @property
    def name(self) -> str:
        """Of its stack, and of its SageMaker endpoint."""
        return names.endpoint_name(self.host, names.candidate(self.id))
