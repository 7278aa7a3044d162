"""The story of docs/promote.md: a real model, two accounts, and the pipeline's own roles."""

import csv
import json
import re
import shutil

import boto3
import pytest

from logitgate.aws.names import TRANSFORM_LOG_GROUP
from logitgate.client import Client
from logitgate.manifest import load_manifest
from tests.rehearsal.project import ONE, TWO, TYPE
from tests.support.account import create_key
from tests.support.processes import ROOT
from tests.support.tickets import subject_and_body
from tests.support.waiting import wait_until
from tests.support.word_counter import write_rows

pytestmark = pytest.mark.rehearsal

CERTIFY = ("certify", "route-ticket", "--each-pool", "--in", "dev")
TICKET = {"id": "1", "name": "route-ticket", "state": "I was charged twice for my subscription."}
GERMAN = {
    "id": "1",
    "name": "triage",
    "state": {"Body": "Mein Abo wurde zweimal abgebucht.", "Subject": "Rechnung"},
}


def answer(project, environment):
    return project.ask(environment, {"decision": TICKET})["result"]


def identity(project, environment):
    model = answer(project, environment)["model"]
    return model["release"], model["gguf"]["sha256"], model["image"].partition("@")[2]


def add_billing_tickets(project):
    """The example decision, with only the cases that are its first option's.

    The real model has to read them. A tiny one passes or fails by the letter that it always picks.
    """
    folder = shutil.copytree(ROOT / "manifests/decisions", project.manifests / "decisions")
    with (folder / "route-ticket.csv").open("r+", encoding="utf-8", newline="") as file:
        header, *cases = csv.reader(file)
        file.seek(0)
        csv.writer(file).writerows([header, *(case for case in cases if case[-1] == "billing")])
        file.truncate()
    must_pass = [{"state": TICKET["state"], "label": "billing"}]
    project.edit("decisions/route-ticket.yaml", must_pass=must_pass, max_rare_miss="none")


def test_deploy_dev_certify_and_promote_to_prod(project, cloud, encoder_decoder):
    add_billing_tickets(project)
    sha256 = project.pin(encoder_decoder.gguf)
    key = create_key(cloud.client("kms", ONE))
    # Other tests use the other cores, so a second thread would mostly wait. It moves no logit.
    cpu = {"model": "decider", "runtime": "cpu", "instances": [TYPE], "server": {"threads": 1}}
    project.environment("dev", ONE, kms_key=key, endpoints={"cpu": cpu})
    project.environment("prod", TWO, promote_from="dev", gate="true")
    project.edit("pipeline.yaml", repository="example/decisions")
    for name, place in project.places.items():
        project.cdk(name, "deploy", f"Pipeline/{place.account}", "--require-approval=never")
        project.roles.add(name)
    project.deploy("dev")
    assert answer(project, "dev")["reason"] == "no_evidence"
    assert "evidence is missing" in project.logitgate("prod", "gate", "prod", status=1)

    project.logitgate("dev", *CERTIFY, "--accept-first")
    project.logitgate("prod", "gate", "prod")
    assert "promote dev first" in project.logitgate("prod", "promote", "prod", status=1)
    project.logitgate("dev", "promote", "dev")
    project.logitgate("prod", "promote", "prod")
    assert identity(project, "prod") == identity(project, "dev")
    assert (identity(project, "prod")[1], answer(project, "prod")["action"]) == (sha256, "automate")
    copied = [kind for account, kind in cloud.codebuild.jobs if account == TWO.account]
    assert copied[-2:] == ["promoted-image", "promoted-model"]
    [entry] = project.entries("prod")
    assert "logitgate-prod-pipeline" in entry["by"] and len(entry["evidence"]) == 1


def check_batch(project, cloud, decision, shaped=str):
    """Runs a batch job in dev, whose answers must be the endpoint's own."""
    states = [TICKET["state"], "I cannot sign in.", "Where is my parcel?"]
    rows = [{"id": str(n), "name": decision, "state": shaped(it)} for n, it in enumerate(states)]
    (project.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    out, known = project.folder / f"{decision}.jsonl", set(cloud.transform.jobs)
    with project.running(cloud.variables(ONE)):  # A person runs it, and not the pipeline.
        project.logitgate("dev", "batch", "rows.jsonl", "--endpoint=dev/cpu", f"--out={out}")
    for row, line in zip(rows, out.read_text().splitlines(), strict=True):
        live, result = project.ask("dev", {"decision": row})["result"], json.loads(line)
        assert all(result[key] == live[key] for key in ("id", "option_logits", "action"))
    [(_, name)] = cloud.transform.jobs.keys() - known
    key = load_manifest(project.manifests).environments["dev"].kms_key
    [output] = project.stored("dev", f"batch/{name}/output/")
    head = cloud.client("s3", ONE).head_object(Bucket=project.bucket("dev"), Key=output)
    logs = cloud.client("logs", ONE)
    [group] = logs.describe_log_groups(logGroupNamePrefix=TRANSFORM_LOG_GROUP)["logGroups"]
    assert (head["SSEKMSKeyId"], group["kmsKeyId"], group["retentionInDays"]) == (key, key, 30)
    log = logs.get_log_events(logGroupName=TRANSFORM_LOG_GROUP, logStreamName=f"{name}/i-0")
    assert decision in str(log["events"]) and (ONE, name) not in cloud.models.models


def test_a_batch_job_runs_a_prompted_decision(project, cloud):
    check_batch(project, cloud, "route-ticket")


def test_a_second_promote_changes_nothing(project):
    def state():
        stored = project.stored("prod")
        del stored["history/lock.json"]
        return stored, len(project.stack("prod").events)

    before = state()
    assert ", as before." in project.logitgate("prod", "promote", "prod")
    assert state() == before


def test_the_gate_stops_a_worse_model_with_prod_untouched(project, tiny):
    before = identity(project, "prod"), len(project.stack("prod").events)
    project.pin(tiny(6, 12))
    assert "stale" in project.logitgate("prod", "promote", "prod", status=1)
    project.logitgate("dev", *CERTIFY, status=1)
    assert "worse than the baseline" in project.logitgate("prod", "gate", "prod", status=1)
    assert "the gate stops prod" in project.logitgate("prod", "promote", "prod", status=1)
    assert "validation failed: The gate stops prod" in project.deploy("prod", status=1)
    assert (identity(project, "prod"), len(project.stack("prod").events)) == before


def test_a_model_that_is_no_worse_arrives_with_the_same_digest_and_checksum(project, tiny):
    sha256 = project.pin(tiny(12, 6))
    assert "new baseline" not in project.logitgate("dev", *CERTIFY, "--accept-first")
    project.logitgate("prod", "gate", "prod")
    assert "infrastructure" not in project.logitgate("dev", "promote", "dev")
    plan = project.logitgate("prod", "promote", "prod", "--dry-run", "--json").splitlines()[-1]
    assert [change["kind"] for change in json.loads(plan)["changes"]] == ["model", "policy"]
    assert identity(project, "prod")[1] != sha256
    project.logitgate("prod", "promote", "prod")
    assert identity(project, "prod") == identity(project, "dev")
    assert identity(project, "prod")[1] == sha256


def test_a_rollback_builds_nothing_and_the_next_merge_does_not_undo_it(project, cloud):
    first, builds = project.entries("prod")[0]["endpoints"]["cpu"], len(cloud.codebuild.jobs)
    project.logitgate("prod", "rollback", "prod", "--reason", "refunds go to shipping")
    assert identity(project, "prod") == (first["release"], first["sha256"], first["digest"])
    assert len(cloud.codebuild.jobs) == builds
    assert "refunds go to shipping" in project.logitgate("prod", "promote", "prod", status=1)
    assert project.logitgate("prod", "history", "prod").count("logitgate-prod-pipeline") == 3


def test_a_learned_decision_is_certified_promoted_verified_and_rolled_back(
    project, cloud, multilingual
):
    """The same endpoint moves from a prompt to a head, then to another head, and back.

    The decision has two fields and learns in English, and the ticket is in German.
    """

    def triage(environment):
        return project.ask(environment, {"decision": GERMAN})["result"]

    def promote():
        project.logitgate("dev", "certify", "--all", "--each-pool", "--in", "dev")
        project.logitgate("dev", "promote", "dev")
        return triage("dev")

    project.pin(multilingual.gguf, "embedding-v2")
    write_rows(cases := project.folder / "x.csv", subject_and_body(), ("Subject", "Body", "Team"))
    project.logitgate("dev", "new", "triage", cases, "--model", "decider", "--max-error", "20%")
    first = promote()
    english = GERMAN | {"state": {"Subject": "Help", "Body": TICKET["state"]}}
    assert first["choice"] == "billing"
    assert project.ask("dev", {"decision": english})["result"]["action"] == "automate"
    refused = project.logitgate("prod", "promote", "prod", status=1)
    assert "nothing in prod serves route-ticket" in refused
    project.edit("environments/prod.yaml", not_served=["route-ticket"])
    project.logitgate("prod", "gate", "prod")

    (project.manifests / "decisions/more.csv").write_text(
        "Subject,Body,label\nWhere is my box?,,shipping\n"
    )
    project.edit("decisions/triage.yaml", examples=["more.csv"])
    assert promote()["head"] != first["head"]
    project.logitgate("dev", "rollback", "dev")
    assert triage("dev")["option_logits"] == first["option_logits"]

    stacks, builds = len(cloud.cloudformation.stacks), len(cloud.codebuild.jobs)
    project.edit("decisions/triage.yaml", max_error="25%")
    assert "is reused" in project.logitgate(
        "dev", "certify", "triage", "--each-pool", "--in", "dev"
    )
    assert (len(cloud.cloudformation.stacks), len(cloud.codebuild.jobs)) == (stacks, builds)

    def other_weights(text):
        if "head" in (result := json.loads(text).get("result", {})):
            result["option_logits"][0] += 0.2
            return json.dumps({"result": result})
        return text

    cloud.sagemaker.tamper = other_weights
    refused = project.logitgate("dev", "promote", "dev", "--again", status=1)
    assert "probe-1 of triage has the logit" in refused


def test_a_batch_job_runs_a_learned_decision(project, cloud):
    check_batch(project, cloud, "triage", lambda text: {"Body": text, "Subject": "Help"})


def test_smoke_reports_on_the_story_so_far_and_names_no_account(project, cloud):
    with project.running(cloud.variables(ONE)):
        done = project.output(project.start("dev", "smoke", "dev", "--all", "--wait=0", "--json"))
    found = json.loads(next(line for line in done.splitlines() if line.startswith("{")))
    report = (project.folder / found["report"]).read_text()
    assert "identity ok" in report and not re.search(f"{ONE.account}|arn:|triage", report)


def test_an_endpoint_sleeps_is_woken_by_a_call_and_is_rolled_and_destroyed_asleep(
    project, cloud, tiny
):
    name = "logitgate-dev-idle"

    def let_pass(minutes):
        cloud.clock.start(cloud.clock.sleep, minutes * 60)

    def fall_asleep():
        let_pass(minutes=40)
        wait_until(lambda: not cloud.sagemaker.endpoints[ONE, name].fleet.count)

    idle = {"model": "decider", "runtime": "cpu", "instances": [TYPE], "fallback": "cpu"}
    project.edit("environments/dev.yaml", endpoints={"idle": idle | {"scaling": {"min": 0}}})
    project.deploy("dev")
    fall_asleep()
    assert "it is asleep" in project.logitgate("dev", "status", "dev")
    assert "dev/idle is awake" in project.logitgate("dev", "wake", "dev")
    fall_asleep()

    variables = cloud.variables(ONE)
    with pytest.MonkeyPatch.context() as patch:
        for key in (key for key in variables if key.startswith("AWS_")):
            patch.setenv(key, variables[key])
        options = {"manifests": project.manifests, "session": boto3.Session()}
        with Client.for_endpoint("dev/idle", **options) as client:
            spare = client.decide("triage", GERMAN["state"])
            let_pass(minutes=3)
            wait_until(lambda: cloud.components.all[ONE, name].copies)
            own = client.decide("triage", GERMAN["state"])
    assert (spare.used_fallback, own.used_fallback, own.choice) == (True, False, spare.choice)

    fall_asleep()
    sha256 = project.pin(tiny(12, 6), name="small")
    project.edit("environments/dev.yaml", endpoints={"idle": {"model": "small"}})
    assert f"Waking {name}" in project.logitgate("dev", "promote", "dev", "--again")
    assert (
        project.ask("dev", {"decision": TICKET}, "idle")["result"]["model"]["gguf"]["sha256"]
        == sha256
    )

    fall_asleep()
    cloud.sagemaker.keep_shipping_logs(ONE, name)
    assert f"InferenceComponents/{name}" in project.logitgate("dev", "smoke", "dev/idle")
    fall_asleep()
    project.cdk("dev", "destroy", "dev/Endpoints", "--force", "--exclusively")
    assert (ONE, name) not in {**cloud.sagemaker.endpoints, **cloud.components.all}
