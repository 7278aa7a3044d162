"""`smoke --all`, whose report must say what failed and name nothing of the account."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from logitgate.aws.account import Aws
from logitgate.cli import app
from logitgate.errors import LogitgateError
from logitgate.operations.redaction import redact
from logitgate.promotion import candidates
from tests.lifecycle.site import CANDIDATE, TYPE
from tests.support.aws_rules import table

SECRET = "hunter2-of-acme"


def smoke_all(site, *target):
    """Returns the exit status, the findings and the report."""
    report = site.folder.parent / "report.md"
    options = ["--all", "--wait=0", "--json", f"--report={report}", f"--manifests={site.folder}"]
    done = CliRunner().invoke(app, ["smoke", *target, *options], catch_exceptions=False)
    text = report.read_text()
    assert not re.search(f"{SECRET}|{site.place.account}|arn:|logitgate-dev", text)
    return done.exit_code, json.loads(done.stdout)["findings"], text


def refuse(monkeypatch, subject, message):
    """Gives AWS a rule that the table lacks."""
    rule = table.Rule(
        name="surprise",
        subjects=(subject,),
        broken=lambda *_: True,
        code="ValidationException",
        message=f"{message} for arn:aws:iam::123456789012:role/{SECRET}",
        source="",
        example={},
        seeing={},
    )
    monkeypatch.setattr(table, "RULES", [rule, *table.RULES])


@given(st.from_regex(r"[A-Za-z0-9/+=:@.-]{3,40}\d\d", fullmatch=True), st.sampled_from(" '\"(\n"))
def test_a_report_keeps_known_words_and_no_secret(secret, beside):
    if secret.lower() not in ("ml.g4dn.xlarge", "avx512", "aarch64", "x86_64"):
        kept = redact(f"User {beside}{secret}{beside} is not authorized: kms:CreateGrant")
        assert kept == "User _ is not authorized kms:CreateGrant"


def test_an_account_in_which_nothing_has_happened_passes(site):
    site.add("a")
    site.save()
    site.sign_in(admin=True)
    status, findings, report = smoke_all(site)
    assert (status, findings) == (0, [])
    assert "_FAILED" not in report and site.place.region in report


def test_every_environment_is_smoked_and_a_refused_update_is_quoted(site, monkeypatch):
    site.add("a")
    site.cdk_deploy()
    site.pin("a", "second")
    refuse(monkeypatch, "sagemaker:CreateModel", "The KMS key is disabled")
    with pytest.raises(LogitgateError):
        site.cdk_deploy()
    site.sign_in(admin=True)
    status, findings, report = smoke_all(site)
    assert (
        status == 1 and {"check": "dev/a release", "state": "failed"}.items() < findings[0].items()
    )
    assert f"1. decision, 1 {TYPE}" in report and "release failed" in report
    assert re.search("`AWS::SageMaker::Model` UPDATE_FAILED: `The KMS key is _ for _`", report)


def test_the_failure_of_a_candidate_outlives_its_stack(site, monkeypatch):
    site.add("a")
    site.save()
    site.sign_in()
    refuse(monkeypatch, "sagemaker:CreateEndpoint", "The container did not start")
    with pytest.raises(LogitgateError), candidates.deployed(Aws(), site.folder, CANDIDATE, print):
        pass
    site.sign_in(admin=True)
    assert re.search("Endpoint` CREATE_FAILED: `.*container did not", smoke_all(site, "dev")[2])
