"""Evidence in formats 1 and 2 keeps its verdict, unless its cases show that it may be false."""

import csv
import shutil
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pytest

from logitgate.cases.case import state_hash
from logitgate.certification.gate import gate
from logitgate.evidence.run_file import read_run, write_run
from logitgate.evidence.runs import Run
from logitgate.evidence.store import read_evidence, terms_of
from logitgate.manifest import load_decision, load_manifest
from logitgate.releases import release_of
from tests.support.processes import logitgate_here
from tests.support.word_counter import write_rows


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(
        Path(__file__).with_name("68d429d") / "manifests", tmp_path / "manifests"
    )


def results(folder, name):
    return [it for pool, it in gate(load_manifest(folder), "live").rows if pool.decision == name]


def recertified_then(folder, name, change_rows=None, change_cases=None, heading="note"):
    """Changes a decision's file or its scores, and leaves the evidence current, as it then was."""
    with (path := folder / f"decisions/{name}.csv").open(newline="") as file:
        _, *rows = csv.reader(file)
    if change_rows:
        write_rows(path, change_rows(rows), ("state", "label", heading))
    terms = terms_of(folder, load_decision(folder, name))
    for evidence in read_evidence(folder, name)[0]:
        run = read_run(evidence.path)
        cases = change_cases(run.cases) if change_cases else run.cases
        write_run(evidence.path, Run(run.header.model_copy(update={"terms": terms}), cases))


def assert_stale(folder, name, cause):
    assert {(it.status, cause in it.causes[0]) for it in results(folder, name)} == {("stale", True)}
    releases = [release_of(load_manifest(folder), "live", it) for it in ("cpu", "gpu", "router")]
    assert {it.policies for release in releases for it in release.decisions if it.name == name} == {
        ()
    }


@pytest.mark.parametrize("name", ["route", "intent"])
@pytest.mark.parametrize(
    ("change", "heading", "cause"),
    [
        (lambda rows: rows + rows[:1] * 20, "note", "20 rows that repeat a state"),
        (
            lambda rows: [(*it, f"T{n // 2}") for n, it in enumerate(rows)],
            "Ticket",
            "share a ticket",
        ),
        (lambda rows: rows + [(f"Re: {a}", b) for a, b in rows], "note", "nearly the text"),
    ],
)
def test_groups_and_repeats_make_it_stale(folder, name, change, heading, cause):
    recertified_then(folder, name, change, heading=heading)
    assert_stale(folder, name, cause)


def test_ids_and_dates_that_show_nothing_leave_it_current(folder):
    days = [date(2026, 1, 1) + timedelta(n) for n in range(2000)]
    recertified_then(
        folder, "intent", lambda rows: [(*a, b) for a, b in zip(rows, days, strict=False)]
    )
    recertified_then(
        folder, "route", lambda rows: [(*it, n) for n, it in enumerate(rows)], None, "ticket"
    )
    assert {it.status for name in ("route", "intent") for it in results(folder, name)} == {"pass"}


@pytest.mark.parametrize("name", ["route", "intent"])
def test_a_few_rows_that_are_worded_alike_leave_it_current(folder, name):
    recertified_then(folder, name, lambda rows: rows + [(f"So {a}", b) for a, b in rows[:9]])
    assert {it.status for it in results(folder, name)} == {"pass"}


def test_a_late_change_makes_it_stale(folder):
    newest = {case.hash for case in read_run(read_evidence(folder, "route")[0][0].path).sample[:12]}

    def with_dates(rows):
        return [(*it, "2026-12-01" if state_hash(it[0]) in newest else "2026-01-01") for it in rows]

    def mislabelled(cases):
        other = {"billing": "access"}
        return [
            replace(it, label=other.get(it.label, "billing")) if it.hash in newest else it
            for it in cases
        ]

    recertified_then(folder, "route", with_dates, mislabelled, "Created")
    assert_stale(folder, "route", 'the newest rows, by the column "Created"')


def test_a_lopsided_decision_is_stale(folder):
    recertified_then(
        folder, "route", None, lambda cases: [replace(it, label="billing") for it in cases]
    )
    assert_stale(folder, "route", "lopsided")


@pytest.mark.parametrize("name", ["route", "intent"])
def test_certify_brings_clean_evidence_under_todays_rules_with_no_target(folder, capsys, name):
    before = {it.certificate.policy.threshold for it in results(folder, name)}
    logitgate_here(capsys, "certify", name, "--manifests", folder)
    after = results(folder, name)
    assert {it.status for it in after} == {"pass"} and all(
        it.certificate.policy.profile for it in after
    )
    assert min(it.certificate.policy.threshold for it in after) > min(before)


def test_a_head_that_learned_from_related_rows_needs_a_target(folder, capsys):
    recertified_then(folder, "intent", lambda rows: rows + rows[:50])
    ran = logitgate_here(capsys, "certify", "intent", "--manifests", folder)
    assert ran.returncode == 2 and "give one target" in ran.stderr
