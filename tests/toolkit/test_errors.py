"""A program tells errors apart by their class and their code, and never by their words."""

import pickle
import socket

import pytest

from logitgate.client import Client, Policy
from logitgate.client.targets import Target
from logitgate.errors import LogitgateError
from logitgate.manifest import load_manifest
from logitgate.models.local import model_in_file
from logitgate.testing import FakeServer
from logitgate_adapter.contract.errors import Code, RequestError, StartupError
from logitgate_build.errors import BuildError
from tests.support.file_server import Answer
from tests.support.processes import logitgate


def failure(call):
    with pytest.raises(LogitgateError) as caught:
        call()
    return caught.value


def test_an_error_holds_its_cause_and_its_fix_apart_whatever_they_contain(manifests):
    error = failure(lambda: Target.parse("dev/cpu; x", manifests))
    assert (error.code, error.fix) == ("bad_input", 'did you mean "dev/cpu"?')
    assert error.cause.startswith('"dev/cpu; x"') and str(error) == f"{error.cause}; {error.fix}"
    again = pickle.loads(pickle.dumps(error))
    assert (str(again), vars(again)) == (str(error), vars(error))


def test_one_class_catches_the_failures_of_every_package():
    errors = [BuildError("a", "b"), StartupError("a", "b"), RequestError(Code.NOT_FOUND, "a", "b")]
    assert all(isinstance(it, LogitgateError) and str(it) == "a; b" for it in errors)
    assert [it.code for it in errors] == ["build_failed", "startup_failed", "not_found"]


def test_an_error_that_wraps_another_keeps_its_fix(tmp_path):
    (path := tmp_path / "model.gguf").write_text("version https://git-lfs.github.com/spec/v1")
    error = failure(lambda: model_in_file(path, "plain-v1"))
    assert str(path) in error.cause and "LFS pointer" in error.cause
    assert "git lfs pull" in error.fix and error.fix not in error.cause


def test_each_kind_of_failure_has_its_code(tmp_path):
    (busy := FakeServer()).busy = True
    policy = Policy(pause_seconds=())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = Client.for_url(f"http://127.0.0.1:{closed.getsockname()[1]}", policy=policy)
        calls = {
            "bad_file": lambda: load_manifest(tmp_path),
            "invalid_row": lambda: Client(busy).decide("route", ""),
            "overloaded": lambda: Client(busy, policy=policy).decide("route", "a ticket"),
            "unreachable": lambda: down.decide("route", "a ticket"),
        }
        assert [failure(call).code for call in calls.values()] == list(calls)


@pytest.mark.parametrize(("status", "code"), [(403, "AccessDeniedException"), (424, "ModelError")])
def test_a_refusal_by_sagemaker_carries_the_code_that_it_gave(aws, web, monkeypatch, status, code):
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", web.url)
    answer = Answer(b'{"Message": "no"}', status, headers={"x-amzn-ErrorType": code})
    web.routes["/endpoints/mine/invocations"] = answer
    client = Client.for_endpoint("mine", policy=Policy(pause_seconds=()))
    assert failure(lambda: client.decide("route", "a ticket")).code == code


def test_certify_edits_a_decision_only_once_its_flags_are_accepted(manifests):
    before = (path := manifests / "decisions/route-ticket.yaml").read_text()
    command = ["certify", "route-ticket", "--label-column", "label", "--manifests", manifests]
    refused = logitgate(*command, "--in", "dev")
    assert refused.returncode == 2 and "--in" in refused.stderr and "--each-pool" in refused.stderr
    assert path.read_text() == before
    assert str(path) in logitgate(*command).stderr
    assert "cases:\n" in path.read_text()
