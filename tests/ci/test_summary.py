"""What `logitgate diff` says above the templates. Each test edits the manifests in place."""

import csv
import hashlib
import json
import random
import re
import shutil
from types import SimpleNamespace

import aws_cdk as cdk
import pytest
from markdown_it import MarkdownIt

from logitgate import releases
from logitgate.aws.cdk import stack_templates
from logitgate.cases.private import replace_cases
from logitgate.certification.certify import certify
from logitgate.ci.diff import diff_json, diff_markdown, summary_markdown
from logitgate.manifest import Cases, load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.operations.instances import InstanceInfo
from logitgate.releases.snapshot import SNAPSHOT_FILE, SNAPSHOT_FOLDER, write_snapshot
from logitgate.scoring.score import Connection
from logitgate_stacks import add_environments
from tests.support.assembly import Assembly
from tests.support.manual import Page
from tests.support.processes import ROOT, logitgate_here
from tests.support.scripted import ScriptedScorer, write_decision

CPU = {"model": "qwen3.5-4b", "runtime": "cpu", "instances": ["ml.c6i.4xlarge"]}
GPU = {"model": "qwen3.5-4b", "runtime": "cuda", "instances": ["ml.g6.xlarge"]}
TICKETS = ROOT / "manifests/decisions/route-ticket.csv"


class TicketScorer(ScriptedScorer):
    """It knows the labels of the shipped cases, and each model has a little noise of its own."""

    def __init__(self, *args, **identity):
        super().__init__(*args, **identity)
        with TICKETS.open(encoding="utf-8") as file:
            self.labels = {row["state"]: row["label"] for row in csv.DictReader(file)}

    def result(self, row):
        state = str(row["state"])
        label = self.labels.get(state, "billing" if "charged" in state else "access")
        result = super().result({**row, "state": f"{label} {state}"})
        noise = random.Random(f"{state} {self.skill}")
        return result | {"option_logits": [noise.gauss(it, 0.2) for it in result["option_logits"]]}


def edit(manifests, environment="prod", **endpoints):
    apply_changes(manifests / f"environments/{environment}.yaml", {"endpoints": endpoints})


def replace_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def certify_on(manifests, endpoint, name, skill, scorer=ScriptedScorer):
    manifest = load_manifest(manifests)
    entry = manifest.endpoints[endpoint]
    fingerprint = releases.release_without_decisions(manifest, entry).fingerprint("")
    target = scorer(skill, fingerprint=fingerprint, hardware=entry.runtime)
    found = certify(
        Connection(target, InstanceInfo(instance_type=entry.instances[0])),
        manifests,
        name,
        manifest.decisions[name],
    )
    found.save(manifests)
    return found


def synth(manifests, folder):
    app = cdk.App(outdir=str(folder), context={**Assembly.CONTEXT, "manifests": str(manifests)})
    add_environments(app)
    app.synth()
    return folder


def snapshot_only(manifests, folder):
    """An app with one empty stack, which spares the CDK's time where fleets do not matter."""
    stack = {"type": "aws:cloudformation:stack", "properties": {"templateFile": "a.template.json"}}
    snapshot = write_snapshot(load_manifest(manifests), folder)
    (folder / "a.metadata.json").write_text(snapshot)
    (folder / "a.template.json").write_text("{}")
    (folder / "manifest.json").write_text(json.dumps({"artifacts": {"a": stack}}))
    return folder


def visible(text):
    """The lines up to the title of the first fold."""
    return "".join(text.partition("<details>")[:2]).splitlines()


def line(text, title):
    [found] = [it for it in visible(text) if it.startswith(f"- **{title}:**")]
    return found


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """The shipped decision, certified on two endpoints of prod."""
    folder = tmp_path_factory.mktemp("deployed")
    manifests = folder / "manifests"
    shutil.copytree(ROOT / "manifests", manifests, ignore=shutil.ignore_patterns("environments"))
    edit(manifests, cpu=CPU, gpu=GPU)
    for endpoint in ("prod/cpu", "prod/gpu"):
        certify_on(manifests, endpoint, "route-ticket", 2.4, TicketScorer)
    return SimpleNamespace(manifests=manifests, base=synth(manifests, folder / "base"))


@pytest.fixture
def branch(deployed, tmp_path):
    return shutil.copytree(deployed.manifests, tmp_path / "branch")


@pytest.fixture
def route(manifests):
    """The one decision `route`, on prod/cpu alone."""
    write_decision(manifests, cases=240)
    shutil.rmtree(manifests / "environments")
    edit(manifests, cpu=CPU)
    return manifests


def test_the_docs_show_the_real_summary_of_a_roll(deployed, branch, tmp_path, capsys):
    smaller = {"model": "qwen3.5-2b"}
    edit(branch, cpu=smaller | {"instances": ["ml.c6i.2xlarge"]}, gpu=smaller)
    for endpoint in ("prod/cpu", "prod/gpu"):
        certify_on(branch, endpoint, "route-ticket", 2.3, TicketScorer)
    head = synth(branch, tmp_path / "head")
    lines = visible(summary_markdown(deployed.base, head))
    [example] = Page(ROOT / "docs/ci.md").blocks("markdown")
    assert example.strip() == "\n".join(lines[:-2]) and len(lines) <= 20

    facts = json.loads(logitgate_here(capsys, "diff", deployed.base, head, "--json").stdout)
    assert facts["fleets"]["replaced"] == facts["models"][0]["where"] == ["prod/cpu", "prod/gpu"]
    assert facts["cost"]["endpoints"]["change"] == [-297.84, -297.84]  # $0.408 for 730 hours.
    assert f"{facts['policies'][0]['after']['automated']:.1%}" in example
    assert f"in {len(facts['answers'][0]['changed'])} of 450 cases" in example


def test_a_one_word_edit_shows_the_word_and_that_automation_stops(deployed, branch, tmp_path):
    replace_text(branch / "decisions/route-ticket.yaml", "crashes", "outages")
    text = summary_markdown(deployed.base, synth(branch, tmp_path / "head"))
    assert "`Bugs, crashes and errors in ...` → `Bugs, outages and errors in ...`" in text
    assert re.search(r"→ 0\.0%.*`prod/cpu`.*`prod/gpu`.*stale", line(text, "Share automated"))
    assert "unknown" in line(text, "Answers") and "2 are replaced" in line(text, "Fleets")
    assert len(text.splitlines()) <= 20


def test_only_settings_that_reach_sagemakers_config_replace_a_fleet(deployed, branch, tmp_path):
    edit(branch, cpu={"update": {"bake_minutes": "9"}}, gpu={"alarms": {"error_percent": "1"}})
    apply_changes(branch / "environments/prod.yaml", {"tags": {"team": "cards"}})
    text = summary_markdown(deployed.base, synth(branch, tmp_path / "head"))
    assert line(text, "Fleets").endswith("1 is replaced: `prod/cpu`.")
    assert "`update.bake_minutes`: `5` → `9` on `prod/cpu`." in text
    for title in ("models", "decisions", "policies", "monthly cost", "share automated", "answers"):
        assert title in line(text, "No change")


def test_a_shadow_replaces_its_fleet_and_its_cost_stands_apart(deployed, branch, tmp_path):
    edit(branch, cpu={"shadow": {"model": "qwen3.5-2b", "percent": "20"}}, spare=GPU)
    text = summary_markdown(deployed.base, head := synth(branch, tmp_path / "head"))
    assert "1 is replaced: `prod/cpu`. 1 is created: `prod/spare`." in line(text, "Fleets")
    assert re.search(r"Endpoints: \+\$822\D+\$2,241\W+Shadows: \+\$596", line(text, "Monthly cost"))
    assert "`shadow`: none → `qwen3.5-2b@57a10858 (20%, ml.c6i.4xlarge)`" in text
    assert "share automated, answers" in line(text, "No change")
    assert diff_json(head, deployed.base)["fleets"]["removed"] == ["prod/spare"]


def test_a_new_image_replaces_a_fleet_even_if_the_base_has_no_snapshot(deployed, tmp_path):
    """Only the image's build differs, so the model refers to its digest in the same words."""
    older = shutil.copytree(
        deployed.base, tmp_path / "older", ignore=shutil.ignore_patterns("logitgate*")
    )
    path = stack_templates(older)["prod/Endpoints"]
    template = json.loads(path.read_text())
    for id, resource in template["Resources"].items():
        if resource["Type"] == "Custom::LogitgateBuild":
            resource["Properties"]["Job"] = "another job, for the same output"
            if id.startswith("Imagecuda"):
                resource["Properties"]["Output"]["Tag"] = "older"
    path.write_text(json.dumps(template))
    text = summary_markdown(older, deployed.base)
    assert re.search("no summary.*base.*older", text)
    assert line(text, "Fleets").endswith("1 is replaced: `prod/gpu`.")
    assert diff_json(older, deployed.base)["policies"] is None


def test_a_prebuilt_image_is_not_taken_for_an_upgrade(route, tmp_path):
    base = snapshot_only(route, tmp_path / "base")
    image = {"repository": "registry.example.com/ours", "digest": "sha256:" + "e" * 64}
    apply_changes(route / "runtimes.yaml", {"runtimes": {"cpu": {"prebuilt": image}}})
    models = line(summary_markdown(base, snapshot_only(route, tmp_path / "head")), "Models")
    assert "`prebuilt`" in models and "eeeeeeee" in models and "Another version" not in models


def test_an_upgrade_of_logitgate_is_named(route, tmp_path, monkeypatch):
    base = snapshot_only(route, tmp_path / "base")
    monkeypatch.setattr(releases, "runtime_image_tag", lambda _: "newer")
    text = summary_markdown(base, snapshot_only(route, tmp_path / "head"))
    assert re.search("logitgate.*image.*`prod/cpu`", line(text, "Models"))


@pytest.mark.parametrize(
    ("version", "reason"),
    [(1, "the head was synthesized by an older"), (2, "cannot read the snapshot in the head")],
    ids=["left from an earlier synthesis", "of a newer format"],
)
def test_a_snapshot_that_may_be_wrong_gives_no_summary(route, tmp_path, version, reason):
    base, head = (snapshot_only(route, tmp_path / side) for side in ("base", "head"))
    (head / "a.metadata.json").write_text("{}")
    if version > 1:
        replace_text(
            path := head / SNAPSHOT_FOLDER / SNAPSHOT_FILE, '{"version":1,"man', '{"version":2,"man'
        )
        (head / "a.metadata.json").write_text(hashlib.sha256(path.read_bytes()).hexdigest())
    assert reason in summary_markdown(base, head)


def test_the_changed_cases_are_those_whose_scores_differ(route, tmp_path):
    runs, sides = [], []
    for model, skill in (("qwen3.5-4b", 1), ("qwen3.5-2b", 2)):
        edit(route, cpu={"model": model})
        runs.append({it.id: it for it in certify_on(route, "prod/cpu", "route", skill).run.cases})
        sides.append(snapshot_only(route, tmp_path / model))
    expected = {id: it.choice for id, it in runs[1].items() if it.choice != runs[0][id].choice}
    for (base, head), outcome in ((sides, "now right"), (sides[::-1], "now wrong")):
        [answers] = diff_json(base, head)["answers"]
        answer = "after" if outcome == "now right" else "before"
        assert {it["id"]: it[answer] for it in answers["changed"]} == expected != {}
        assert {it["outcome"] for it in answers["changed"]} == {outcome}

    [copy] = (sides[1] / SNAPSHOT_FOLDER).glob("*.jsonl")
    copy.write_bytes(copy.read_bytes()[:-99])
    text = summary_markdown(*sides)
    assert re.search("→ unknown.*`prod/cpu`.*damaged", line(text, "Share automated"))
    assert "unknown" in line(text, "Answers")


def test_no_cell_of_a_private_case_is_shown(route, tmp_path):
    replace_text(route / "decisions/route.csv", " ticket ", " MARKER ")
    replace_text(route / "decisions/route.csv", "\nt", "\nMARKER")
    replace_cases(route, "route", Cases(source=str(route / "decisions/route.csv")))
    sides = []
    for skill in (1, 2):
        apply_changes(
            route / "decisions/route.yaml",
            {"must_pass": [{"state": f"billing MARKER {skill}", "label": "billing"}]},
        )
        shutil.rmtree(route / "evidence", ignore_errors=True)
        certify_on(route, "prod/cpu", "route", skill)
        sides.append(snapshot_only(route, tmp_path / str(skill)))
    text = diff_markdown(*sides)
    assert "cases, now right" in text and "MARKER" not in text + json.dumps(diff_json(*sides))


def alerts(text):
    """The quoted lines that follow the heading."""
    first = text.split("\n\n")[1]
    return [it[2:] for it in first.splitlines()] if first.startswith(">") else []


def test_options_that_go_come_first_however_much_else_changes(route, tmp_path):
    def with_options(folder, question, *options):
        fields = {"version": 1, "question": question, "options": options}
        for number in range(8):
            (route / f"decisions/d{number}.yaml").write_text(json.dumps(fields))
        return snapshot_only(route, tmp_path / folder)

    def option(id, about=None, **more):
        return {"id": id, "description": about or f"About {id}", **more}

    base = with_options("base", "Which?", *map(option, "abcdefg"))
    kept = [option("a", "Anew", labels=["b"]), option("c2", "About c")]
    head = with_options("head", "Who?", *kept, option("de", labels=["d", "e"]), option("g"))
    changes = (
        "the option `b` is merged into `a`; the option `c` is renamed to `c2`; the option `d` is "
        "merged into `de`; the option `e` is merged into `de`; the option `f` is removed"
    )
    first, *rest = alerts(summary_markdown(base, head))
    assert first.startswith("- **Breaks callers:**")
    assert rest == [f"  - In `d{number}`, {changes}." for number in range(8)]
    assert diff_json(base, head)["breaks"][1] == {
        "decision": "d0",
        "change": "renamed",
        "option": "c",
        "into": "c2",
        "where": ["prod/cpu"],
    }
    reworded = with_options("reworded", "Who?", *map(option, "gfedcbah"))
    assert alerts(summary_markdown(base, reworded)) == []


def test_every_decision_that_goes_is_named_first(route, tmp_path):
    names = [f"d{number}" for number in range(5)]
    for name in names:
        shutil.copy(route / "decisions/route.yaml", route / f"decisions/{name}.yaml")
    base = snapshot_only(route, tmp_path / "base")
    for name in names[1:]:
        (route / f"decisions/{name}.yaml").unlink()
    edit(route, cpu={"decisions": ["route"]})
    assert alerts(summary_markdown(base, snapshot_only(route, tmp_path / "head")))[1:] == [
        "  - The decisions `d1`, `d2`, `d3` and `d4` are removed.",
        "  - `prod/cpu` no longer serves `d0`.",
    ]


def test_a_removed_endpoint_and_a_shut_gate_come_first(deployed, branch, tmp_path):
    (branch / "environments/prod.yaml").unlink()
    edit(branch, cpu=CPU | {"model": "qwen3.5-2b"})
    apply_changes(branch / "environments/prod.yaml", {"gate": "true"})
    head = synth(branch, tmp_path / "head")
    *callers, gate = alerts(summary_markdown(deployed.base, head))
    assert "  - The endpoint `prod/gpu` is removed." in callers
    assert gate.startswith("- **Gate:**") and "shuts" in gate and "`prod`" in gate
    assert diff_json(deployed.base, head)["shut_gates"] == {"prod": "now"}
    assert diff_json(head, deployed.base)["shut_gates"] == {}
    shutil.rmtree(head / SNAPSHOT_FOLDER)
    [gate] = alerts(summary_markdown(head, head))
    assert "stays shut" in gate and "`prod`" in gate


@pytest.mark.parametrize(
    ("old", "new", "said", "answers"),
    [
        ("max_error: 0.1", "max_error: 0.2", "`0.1` → `0.2` in `max_error`", "No change"),
        ("max_error: 0.1", "max_error: 0.1\nadvisory: true", "It is advisory", "No change"),
        ("{id: access,", "{id: login,", "none → `Signing in` in `options.login`", "Answers"),
    ],
)
def test_answers_are_unknown_only_if_the_prompt_changes(route, tmp_path, old, new, said, answers):
    certify_on(route, "prod/cpu", "route", 4)
    base = snapshot_only(route, tmp_path / "base")
    replace_text(route / "decisions/route.yaml", old, new)
    text = summary_markdown(base, snapshot_only(route, tmp_path / "head"))
    assert said in text and "→ 0.0%" in text and "answers" in line(text, answers).lower()


def test_a_decision_that_moves_is_compared_with_where_it_was(route, tmp_path):
    edit(route, cpu={"decisions": ["route"]}, gpu=GPU | {"decisions": []})
    certify_on(route, "prod/cpu", "route", 4)
    certify_on(route, "prod/gpu", "route", 2)
    base = snapshot_only(route, tmp_path / "base")
    edit(route, cpu={"decisions": []}, gpu={"decisions": ["route"]})
    text = summary_markdown(base, snapshot_only(route, tmp_path / "head"))
    assert re.search(r"\bnow\b.*`prod/gpu`.*no longer.*`prod/cpu`", line(text, "Decisions"))
    assert "of 240 cases" in line(text, "Answers") and "now wrong" in line(text, "Answers")


def test_a_users_text_stays_text(route, tmp_path):
    markup = "``</details><img src=x>[a](//b) @all **c** `"
    replace_text(route / "decisions/route.csv", " ticket ", f" {markup} ")
    sides = []
    for skill, question in ((1, "Which?"), (2, f"{markup}\n\n# d")):
        apply_changes(route / "decisions/route.yaml", {"question": question})
        certify_on(route, "prod/cpu", "route", skill)
        sides.append(snapshot_only(route, tmp_path / str(skill)))
    blocks = MarkdownIt().parse(summary_markdown(*sides))
    spans = [span for block in blocks for span in block.children or ()]
    assert sum(markup in it.content for it in spans if it.type == "code_inline") > 5
    others = [it for it in (*spans, *blocks) if it.type not in ("code_inline", "inline")]
    assert not any(sign in it.content for it in others for sign in ("img", "@all", "# d", "//b"))


def test_three_environments_of_30_endpoints_and_200_decisions_fit_in_20_lines(route, tmp_path):
    write_decision(route, cases=24)
    for model, skill in (("qwen3.5-4b", 2), ("qwen3.5-2b", 1)):
        edit(route, cpu={"model": model})
        certify_on(route, "prod/cpu", "route", skill)
    names = [f"d{number}" for number in range(200)]
    for name in names:
        shutil.copy(route / "decisions/route.yaml", route / f"decisions/{name}.yaml")
        shutil.copytree(route / "evidence/route", route / f"evidence/{name}")

    def serving(model):
        endpoints = {f"e{n}": CPU | {"model": model, "decisions": names[n::30]} for n in range(30)}
        for name in ("dev", "staging", "prod"):
            text = json.dumps({"version": 1, "endpoints": endpoints})
            (route / f"environments/{name}.yaml").write_text(text)
        return snapshot_only(route, tmp_path / model)

    base = serving("qwen3.5-4b")
    replace_text(route / "decisions/d7.yaml", "Which team?", "Which group?")
    text = summary_markdown(base, head := serving("qwen3.5-2b"))
    assert len(visible(text)) <= 20 and max(map(len, visible(text))) < 220
    assert "`Which team?` → `Which group?`" in line(text, "Decisions")
    assert "for 200 decisions. Evidence of `d7` is now stale" in line(text, "Share automated")
    assert "`staging/e29`" in text and "`d199`, case" in text
    assert len(list((head / SNAPSHOT_FOLDER).iterdir())) == 2  # The evidence is copied once.
