import aws_cdk as cdk
import pytest

from logitgate_stacks import add_environments
from tests.support.assembly import Assembly
from tests.support.processes import ROOT


@pytest.fixture(scope="session")
def synth(tmp_path_factory):
    def synth(manifests):
        folder = tmp_path_factory.mktemp("cdk.out")
        app = cdk.App(outdir=str(folder), context={**Assembly.CONTEXT, "manifests": str(manifests)})
        add_environments(app)
        app.synth()
        return Assembly(folder)

    return synth


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """What `npx cdk synth` makes of the shipped manifests, with no credentials."""
    return Assembly.from_cli(ROOT, tmp_path_factory.mktemp("cdk.out"))
