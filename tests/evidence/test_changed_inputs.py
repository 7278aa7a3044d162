"""Files that change under a command, files that nothing reads, and what the messages say to do."""

import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import typer

from logitgate import cli
from logitgate.cases.sets import decision_cases
from logitgate.certification.certify import certify
from logitgate.cli.help import TASKS
from logitgate.evidence.store import terms_of
from logitgate.manifest import load_decision, load_manifest
from logitgate.manifest.edit import apply_changes, read_or_start
from logitgate.scoring.score import Connection
from tests.support.processes import logitgate
from tests.support.scripted import ScriptedScorer, served


def cases_file(folder):
    return folder / "decisions" / load_decision(folder, "route").cases.source


def test_evidence_is_bound_to_the_cases_that_were_read(folder):
    decision = load_decision(folder, "route")
    cases, before = decision_cases(folder, "route", decision), terms_of(folder, decision)
    path = cases_file(folder)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    found = certify(Connection(ScriptedScorer()), folder, "route", decision, cases=cases)
    assert found.run.header.terms == before != terms_of(folder, decision)


def test_a_decision_in_a_subfolder_loads_and_its_evidence_stays_current(folder, run):
    terms = terms_of(folder, load_decision(folder, "route"))
    (place := folder / "decisions/payments/cards").mkdir(parents=True)
    for path in (cases_file(folder), folder / "decisions/route.yaml"):
        shutil.move(path, place)
    assert terms_of(folder, load_manifest(folder).decisions["route"]) == terms
    assert run("gate", "live").returncode != 0
    shutil.copytree(place, folder / "decisions/other")
    ran = run("validate")
    assert (
        ran.returncode == 2
        and "cards/route.yaml" in ran.stderr
        and "other/route.yaml" in ran.stderr
    )


@pytest.mark.parametrize(
    "stray",
    ["environments/eu/prod.yaml", "prod.yml", "decisions/a.yaml.txt", "decisions/_old/a.yaml"],
)
def test_a_manifest_file_that_nothing_reads_is_reported(folder, run, stray):
    assert "nothing reads" not in run("validate").stderr
    (folder / stray).parent.mkdir(exist_ok=True)
    (folder / stray).write_text("version: 1\n")
    ran = run("validate")
    assert ran.returncode == 0 and f"nothing reads manifests/{stray}" in ran.stderr
    assert f"nothing reads manifests/{stray}" in run("gate", "live").stdout


def test_edits_at_the_same_time_are_all_kept(tmp_path):
    def pin(number):
        apply_changes(tmp_path / "models.yaml", {"models": {f"m{number}": {"license": "mit"}}})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(pin, range(24)))
    assert len(read_or_start(tmp_path / "models.yaml").data["models"]) == 24


def test_certify_keeps_its_column_flags_in_the_decision_if_they_work(folder, run):
    path, definition = cases_file(folder), folder / "decisions/route.yaml"
    path.write_text(path.read_text().replace("state", "Ticket text", 1))
    written = definition.read_text()
    with served(ScriptedScorer()) as url:
        assert "--state-column" in run("certify", "route", "--url", url).stderr
        assert run("certify", "route", "--url", url, "--state-column", "no").returncode == 2
        assert definition.read_text() == written
        ran = run("certify", "route", "--url", url, "--state-column", "Ticket text")
    assert ran.returncode == 0 and "decisions/route.yaml" in ran.stderr
    assert "stale" not in (checked := run("validate")).stderr and checked.returncode == 0


def test_validate_names_the_row_of_a_misspelt_label(folder, run):
    lines = (path := cases_file(folder)).read_text().splitlines()
    lines[4] += "x"
    path.write_text("\n".join(lines))
    [problem] = json.loads(run("validate", "--json").stdout)["problems"]
    assert (problem["file"].endswith(path.name), problem["line"]) == (True, 5)


@pytest.mark.parametrize(("written", "advice"), [("0,05", "0.05"), ("2,5 %", "2.5%")])
def test_a_decimal_comma_is_answered_with_the_same_number(folder, run, written, advice):
    apply_changes(folder / "decisions/route.yaml", {"max_error": written})
    assert run("validate").stderr.endswith(f"write {advice}\n")
    apply_changes(folder / "decisions/route.yaml", {"max_error": advice})
    assert run("validate").returncode == 0


def test_a_question_without_options_names_the_flag(folder, run):
    shutil.copy(cases_file(folder), "cases.csv")
    ran = run("eval", "cases.csv", "--question", "Which?", "--url", "http://127.0.0.1:1")
    assert (
        ran.returncode == 2 and "--option ID=TEXT" in ran.stderr and "--question" not in ran.stderr
    )


@pytest.mark.parametrize(("command", "fix"), [("eval", "disk's space"), ("decide", "the limit")])
def test_a_full_disk_is_answered_with_the_path_and_the_fix(folder, tmp_path, command, fix):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    question = ["--question", "Which?", "--option", "a", "--option", "b"]
    arguments = ["route"] if command == "eval" else [cases_file(folder), *question]
    with served(ScriptedScorer()) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGITGATE_CACHE", str(tmp_path))
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would leave cut bytecode behind.
        target = ["--url", url, "--out", tmp_path / "out.jsonl"]
        ran = logitgate(command, *arguments, *target, cwd=folder.parent, preexec_fn=limit)
    assert ran.returncode == 1 and "Traceback" not in ran.stderr
    assert f" {tmp_path}/" in ran.stderr and fix in ran.stderr


def test_the_help_has_each_command_under_a_task_in_one_whole_line(run):
    shown = run("--help").stdout
    lines = {name: line for task in TASKS.values() for name, line in task.items()}
    assert lines.keys() == typer.main.get_command(cli.app).commands.keys()
    assert all(f"  {name:<13}  {line}\n" in shown for name, line in lines.items())
