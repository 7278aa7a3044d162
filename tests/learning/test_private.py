"""Cases are private by default: neither a text nor a way to confirm one reaches git or CI."""

import csv
import hashlib
import json
import shutil
import struct
import subprocess
import sys

import aws_cdk as cdk
import openpyxl
import pytest

from logitgate.cases.sets import decision_cases
from logitgate.certification.gate import gate
from logitgate.evidence.run_file import read_run
from logitgate.manifest import load_decision, load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.releases import release_without_decisions
from logitgate.scoring.score import row_key
from logitgate_adapter.contract.decisions import short_hash
from logitgate_stacks import add_environments
from tests.support.assembly import Assembly
from tests.support.processes import ROOT
from tests.support.scripted import ScriptedScorer, served, write_decision
from tests.support.word_counter import WordCounter, labelled, write_learned, write_rows

MODEL = ("--model", "minilm-l6")
MARKER = "qzmarker"
HEADER = ("id", "email", "card", "Ticket ID", "Created", "text", "team")
ROWS = labelled(30)


def export(rows):
    """Every cell is marked, but the date and the label, which becomes an option."""
    return [
        (
            f"{MARKER}id{n}",
            f"{MARKER}{n}@example.com",
            f"{MARKER}4000{n:012}",
            f"{MARKER}-{n + 1000}",
            f"2026-{n % 12 + 1:02}-{n % 28 + 1:02}",
            f"{MARKER}{n} {text}",
            label,
        )
        for n, (text, label) in enumerate(rows)
    ]


def git(*arguments, cwd):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout


def would_add(folder):
    names = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=folder)
    return [folder / name for name in names.split("\0") if name]


def giveaways(manifests, name):
    """Each unkeyed hash that logitgate takes of a case, as evidence, looks and heads store it."""
    cases = decision_cases(manifests, name, load_decision(manifests, name)).cases
    hashes = {hashlib.sha256(it.text.encode()).hexdigest() for it in cases}
    hashes |= {short_hash(json.dumps({"state": it.text})) for it in cases}
    hashes |= {hash for it in cases for hash in (it.hash, it.group_id, row_key(it.row))}
    numbers = {struct.pack("<Q", int(it[:16], 16)) for it in hashes}
    return {form.encode() for it in hashes for form in (it[:12], f" {it[:8]} ")} | numbers


def leaks(texts, secrets):
    return [name for name, data in texts.items() if any(it in data for it in secrets)]


def synthesize(manifests, out):
    app = cdk.App(outdir=str(out), context={**Assembly.CONTEXT, "manifests": str(manifests)})
    add_environments(app)
    app.synth()
    return out


@pytest.mark.rehearsal
def test_no_marker_and_no_unkeyed_hash_reaches_git_or_a_log(run, tmp_path, monkeypatch, embedding):
    assert run("init", "team").returncode == 0
    monkeypatch.chdir(team := tmp_path / "team")
    git("init", cwd=team)
    (team / "data").mkdir()
    with (ROOT / "manifests/decisions/route-ticket.csv").open(encoding="utf-8") as file:
        rows = [(row["state"], row["label"]) for row in csv.DictReader(file)]
    write_rows(team / "data/my export [1].csv", export(rows), HEADER)
    manifests, printed = team / "manifests", {}

    def say(*arguments, status=0):
        ran = run(*arguments)
        assert ran.returncode == status, ran.stdout + ran.stderr
        printed[f"{len(printed)} {arguments}"] = (ran.stdout + ran.stderr).encode()
        return ran.stdout

    say("new", "route", "data/my export [1].csv", "--max-error", "20%")
    assert "check case" in say("certify", "route", *MODEL)
    say("certify", "route", *MODEL, "--out", "certified.jsonl", "--report", "a.html", "--json")
    say("eval", "route", *MODEL, "--out", "old.jsonl", "--report", "b.html")
    columns = ("--decision", "route")
    say(
        "eval",
        "data/my export [1].csv",
        *columns,
        *MODEL,
        "--out",
        "new.jsonl",
        "--report",
        "c.html",
    )
    say("compare", "old.jsonl", "new.jsonl", "--report", "d.html")
    say("compare", "--decision", "route", "minilm-l6", "--report", "e.html")

    def as_if_on_each_pool():
        """Makes the laptop's evidence that of the endpoints, so that releases ship it."""
        manifest, [path] = load_manifest(manifests), manifests.glob("evidence/route/local-*")
        header, _, body = path.read_text().partition("\n")
        fields = json.loads(header)
        for endpoint in manifest.endpoints.values():
            fingerprint = release_without_decisions(manifest, endpoint).fingerprint("")
            fields["origin"] |= {"fingerprint": fingerprint, "instance_type": endpoint.instances[0]}
            path.with_name(f"{endpoint.instances[0]}.jsonl").write_text(
                f"{json.dumps(fields)}\n{body}"
            )

    as_if_on_each_pool()
    base = synthesize(manifests, tmp_path / "base")
    mislabelled = [
        (text, rows[n + 1][1]) if n < 40 else rows[n] for n, (text, _) in enumerate(rows)
    ]
    write_rows(team / "data/april.csv", export(mislabelled), HEADER)
    ran = run("certify", "route", "--cases", "data/april.csv", *MODEL)
    printed["again"] = (ran.stdout + ran.stderr).encode()
    as_if_on_each_pool()
    head = synthesize(manifests, tmp_path / "head")
    assert json.loads(say("diff", base, head, "--json"))["answers"][0]["changed"]
    monkeypatch.setattr("logitgate.ci.diff._cdk_diff", lambda *_: "")
    say("diff", base, head)
    say("validate")
    ran = run("gate", "prod", "--markdown")
    printed["gate"] = (ran.stdout + ran.stderr).encode()
    say("init", "second")

    secrets = {MARKER.encode(), *giveaways(manifests, "route")}
    files = [*would_add(team), *(team / "reports").iterdir(), *team.glob("*.jsonl")]
    files += [it for out in (base, head) for it in out.rglob("*.json*")]
    files = [it for it in files if it.suffix != ".whl" and "lock" not in it.name]
    assert {it.suffix for it in files} >= {".safetensors", ".jsonl", ".html", ".yaml"}
    assert leaks({it: it.read_bytes() for it in files} | printed, secrets) == []


@pytest.mark.parametrize("form", ["csv", "xlsx", "json"])
def test_only_the_columns_in_use_are_kept_and_only_their_owner_can_read_them(
    run, manifests, tmp_path, form
):
    rows = [(*row[:5], f'={row[5]}\n"é"', row[6]) for row in export(ROWS)]
    path = tmp_path / f"export.{form}"
    if form == "csv":
        write_rows(path, rows, HEADER)
    elif form == "json":
        path.write_text(json.dumps([dict(zip(HEADER, row, strict=True)) for row in rows]))
    else:
        book = openpyxl.Workbook()
        for row in [HEADER, *rows]:
            book.active.append(row)
            book.active.cell(book.active.max_row, 6).data_type = "s"
        book.save(path)
    assert run("new", "team", path).returncode == 3
    [copy] = manifests.glob("private/team.*")
    assert copy.suffix == (".csv" if form == "csv" else ".jsonl")
    assert "example.com" not in copy.read_text() and f"{MARKER}4000" not in copy.read_text()
    modes = {it.stat().st_mode & 0o777 for it in (copy, *manifests.glob("private/*.key"))}
    assert (modes, copy.parent.stat().st_mode & 0o777) == ({0o600}, 0o700)
    cases = decision_cases(manifests, "team", load_decision(manifests, "team"))
    assert [(it.row.id, it.text, it.label) for it in cases.cases] == [
        (row[0], *row[5:]) for row in rows
    ]
    assert (cases.ticket_columns, cases.time_column) == (["Ticket ID"], "Created")


def test_commit_cases_keeps_the_columns_in_use_in_git(run, manifests, tmp_path):
    write_rows(tmp_path / "x.csv", export(ROWS), HEADER)
    assert run("new", "team", "x.csv", "--commit-cases").returncode == 3
    assert not (load_decision(manifests, "team").private or (manifests / "private").exists())
    header = (manifests / "decisions/team.csv").read_text("utf-8-sig").partition("\n")[0]
    assert header == "text,team,id,Ticket ID,Created"


@pytest.mark.rehearsal
def test_text_is_shown_at_a_terminal_and_in_files_that_ask_for_it(
    run, manifests, tmp_path, monkeypatch
):
    write_rows(
        tmp_path / "x.csv",
        export([*ROWS, *((it, "billing") for it, _ in labelled(9, start=50))]),
        HEADER,
    )
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    run("new", "team", "x.csv")
    assert MARKER in run("certify", "team", *MODEL).stdout
    assert MARKER not in (tmp_path / "reports/team.html").read_text()
    monkeypatch.setenv("CI", "true")
    assert MARKER not in run("certify", "team", *MODEL).stdout
    run("new", "open", "x.csv", "--commit-cases")
    run("eval", "team", "--decision", "open", *MODEL, "--out", "run")
    assert MARKER not in (tmp_path / "run").read_text()
    ran = run("certify", "team", *MODEL, "--show-text", "--report", "r.html")
    assert MARKER in ran.stdout and MARKER in (tmp_path / "r.html").read_text()
    assert (tmp_path / "r.html").stat().st_mode & 0o777 == 0o600


def test_a_ci_log_does_not_quote_a_faulty_cell(run, manifests, tmp_path, monkeypatch):
    write_rows(tmp_path / "x.csv", export(ROWS), HEADER)
    run("new", "team", "x.csv")
    apply_changes(manifests / "decisions/team.yaml", {"cases": {"columns": {"label": "Ticket ID"}}})
    assert MARKER in run("certify", "team", *MODEL).stderr
    monkeypatch.setenv("CI", "true")
    ran = run("certify", "team", *MODEL)
    assert ran.returncode == 2 and "team.csv:2:" in ran.stderr and MARKER not in ran.stderr
    for command in (
        ("eval", "x.csv", "--decision", "team"),
        ("certify", "team", "--cases", "x.csv"),
    ):
        ran = run(*command, *MODEL)
        assert "x.csv:2:" in ran.stderr and MARKER not in ran.stderr


@pytest.fixture
def private(manifests, run, tmp_path):
    """The learned decision `intent`, whose cases were made private, and its scorer."""
    write_learned(manifests, labelled(450, clues=1))
    (manifests / "decisions/intent.csv").rename(tmp_path / "export.csv")
    (manifests / "decisions/intent.csv").write_text("state,label\nx,billing\n")
    assert "no evidence" in run("certify", "intent", "--cases", "export.csv").stderr
    return WordCounter(manifests)


def test_the_key_changes_neither_the_split_nor_what_is_learned(private, manifests, tmp_path):
    keyed = private.certify()
    write_learned(manifests, labelled(450, clues=1))
    plain = WordCounter(manifests).certify()
    assert [it.logits for it in keyed.run.cases] == [it.logits for it in plain.run.cases]
    assert not {it.hash for it in keyed.run.cases} & {it.hash for it in plain.run.cases}
    assert keyed.certificate.coverage == pytest.approx(plain.certificate.coverage, abs=0.02)


def test_a_head_is_the_same_whatever_the_numbers_and_addresses_in_its_cases(private, manifests):
    path = manifests / "decisions/intent.yaml"
    path.write_text(path.read_text().replace("{", '{"examples": ["../private/told.csv"],', 1))

    def taught(secrets):
        told = [(f"billinga pin {it} of n{it}@example.com code 5023", "billing") for it in secrets]
        write_rows(manifests / "private/told.csv", told)
        private.states.clear()
        arrays = private.certify(rescore=True).head.file.arrays
        return {it for it in private.states if " pin " in it}, arrays["centroids"]

    states, centroids = taught(range(1000, 1020))
    assert (states, centroids) == taught(range(7000, 7020))
    assert len(states) == 20 and all(it.endswith("code 5023") for it in states)


def test_a_clone_without_the_cases_validates_gates_and_synthesizes(
    private, manifests, run, tmp_path
):
    private.certify().save(manifests)
    shutil.rmtree(manifests / "private")
    assert run("validate").returncode == run("gate", "live").returncode == 0
    synthesize(manifests, tmp_path / "out")
    assert run("certify", "intent").returncode == 0
    ran = run("certify", "intent", *MODEL)
    assert ran.returncode == 2 and "logitgate share" in ran.stderr


def test_edited_cases_are_pinned_again_and_an_earlier_copy_is_kept(
    private, manifests, run, tmp_path
):
    (first := private.certify()).save(manifests)
    first.accept(manifests)
    with (copy := manifests / "private/intent.csv").open("a") as file:
        csv.writer(file).writerows(labelled(30, start=450))
    assert "intent.csv" in "".join(json.loads(run("validate", "--json").stdout)["warnings"])
    assert "now pins" in run("certify", "intent").stderr
    assert [it.status for _, it in gate(load_manifest(manifests), "live").rows] == ["stale"]
    private.certify().save(manifests)
    [(_, result)] = gate(load_manifest(manifests), "live").rows
    assert result.status == "pass" and len(result.comparison.pairs) == first.certificate.held_out
    edited = copy.read_bytes()
    run("certify", "intent", "--cases", "export.csv")
    assert copy.read_bytes() == edited
    assert len(decision_cases(manifests, "intent", load_decision(manifests, "intent")).cases) == 450


def test_a_baseline_from_committed_cases_still_holds_the_gate(manifests, run, tmp_path):
    write_learned(manifests, labelled(450, clues=1))
    (first := WordCounter(manifests).certify()).save(manifests)
    first.accept(manifests)
    public = {it: it.read_bytes() for it in manifests.glob("[eh]*/intent/*")}
    assert len(leaks(public, giveaways(manifests, "intent"))) == len(public) == 4
    run("certify", "intent", "--cases", manifests / "decisions/intent.csv")
    WordCounter(manifests).certify().save(manifests)
    [(_, result)] = gate(load_manifest(manifests), "live").rows
    assert result.status == "pass" and len(result.comparison.pairs) == first.certificate.held_out
    stored = {it: it.read_bytes() for it in manifests.glob("[eh]*/intent/*")}
    del stored[manifests / "evidence/intent/looks.json"]  # It keeps the earlier look.
    assert leaks(stored, giveaways(manifests, "intent")) == []


def test_a_baseline_under_a_lost_key_shuts_the_gate_until_it_is_replaced(private, manifests, run):
    (first := private.certify()).save(manifests)
    first.accept(manifests)
    shutil.rmtree(manifests / "private")
    run("certify", "intent", "--cases", "export.csv")
    (second := private.certify()).save(manifests)
    ran = run("gate", "live")
    assert ran.returncode == 3 and "--accept" in ran.stdout
    second.accept(manifests)
    assert run("gate", "live").returncode == 0


def test_sharing_is_one_command_and_ci_then_writes_the_same_files(
    private, manifests, run, aws, tmp_path
):
    (manifests / "private/more.csv").write_text(f"state,label\n{MARKER} billinga,billing\n")
    path = manifests / "decisions/intent.yaml"
    path.write_text(path.read_text().replace("{", '{"examples": ["../private/more.csv"],', 1))
    run("certify", "intent")
    private.certify().save(manifests)
    assert run("share", "intent").returncode == 0
    decision = load_decision(manifests, "intent")
    bucket = "s3://logitgate-123456789012-us-east-1-cases/"
    assert [it.source.startswith(bucket) for it in decision.files] == [True, True]
    assert run("gate", "live").returncode == 0
    before = {it: it.read_bytes() for it in manifests.glob("[eh]*/intent/*")}
    for name in ("private", "evidence", "heads"):
        shutil.rmtree(manifests / name)
    private.certify().save(manifests)
    assert {it: it.read_bytes() for it in manifests.glob("[eh]*/intent/*")} == before
    assert not (manifests / "private").exists()
    assert run("share", "intent").returncode == 0 and load_decision(manifests, "intent") == decision
    write_rows(tmp_path / "other.csv", ROWS)
    shutil.rmtree(manifests / "heads")  # They are the stand-in's, and do not fit the real model.
    run("new", "other", "other.csv")
    assert load_decision(manifests, "other").hash_key == decision.hash_key


def test_a_bucket_that_is_absent_leaves_the_decision_alone(private, manifests, run, aws):
    before = (manifests / "decisions/intent.yaml").read_text()
    ran = run("share", "intent", "s3://no-such-bucket/cases")
    assert ran.returncode == 2 and "NoSuchBucket" in ran.stderr
    assert (manifests / "decisions/intent.yaml").read_text() == before


def test_cases_in_s3_reach_no_file(run, manifests, tmp_path, aws):
    rows = export([*ROWS, *((it, "billing") for it, _ in labelled(9, start=50))])
    write_rows(tmp_path / "x.csv", rows, HEADER)
    (s3 := aws.client("s3")).create_bucket(Bucket="ours")
    s3.upload_file(str(tmp_path / "x.csv"), "ours", "desk/x.csv")
    (tmp_path / "x.csv").unlink()
    assert json.loads(run("new", "team", "s3://ours/desk/x.csv", "--json").stdout)["suspect_labels"]
    secrets = {MARKER.encode(), *giveaways(manifests, "team")}
    assert (
        leaks({it: it.read_bytes() for it in tmp_path.rglob("*.*") if it.is_file()}, secrets) == []
    )
    shutil.rmtree(manifests / "private")
    assert run("certify", "team", *MODEL).returncode in (1, 3)
    key = load_decision(manifests, "team").hash_key
    write_rows(tmp_path / "x.csv", rows[1:], HEADER)
    run("certify", "team", "--cases", "x.csv")
    run("share", "team")
    decision = load_decision(manifests, "team")
    assert decision.cases.source.startswith("s3://ours/desk/") and decision.hash_key == key
    assert not list(manifests.glob("private/*.csv"))
    shutil.rmtree(manifests / "private")
    assert decision_cases(manifests, "team", decision).key.id == key


def test_a_staged_export_further_files_and_runs_stay_out_of_git(run, manifests, tmp_path):
    git("init", cwd=tmp_path)
    git("add", "-A", cwd=tmp_path)
    git("commit", "-m", "Start", cwd=tmp_path)
    for start, name in enumerate(("x.csv", "april.csv", "manifests/decisions/more.csv")):
        write_rows(tmp_path / name, export(labelled(30, start=10 * start)), HEADER)
    git("add", "x.csv", cwd=tmp_path)
    run("new", "team", "x.csv")
    apply_changes(manifests / "decisions/team.yaml", {"examples": ["more.csv"]})
    run("certify", "team", *MODEL, "--out", "a.jsonl")
    run("eval", "april.csv", "--decision", "team", *MODEL, "--out", "b.jsonl")
    added = {it: it.read_bytes() for it in would_add(tmp_path) if "cache" not in it.parts}
    assert leaks(added, [MARKER.encode()]) == []
    assert not {tmp_path / "a.jsonl", tmp_path / "b.jsonl"} & added.keys()
    assert load_decision(manifests, "team").examples[0].sha256


def test_runs_on_other_files_pair_with_each_other_and_with_public_evidence(
    run, manifests, tmp_path
):
    write_decision(manifests, 120)
    lines = (manifests / "decisions/route.csv").read_text().splitlines(keepends=True)
    with served(ScriptedScorer()) as url:
        run("certify", "route", "--url", url)
        for name, count in (("a", 101), ("b", 81)):
            (tmp_path / f"{name}.csv").write_text("".join(lines[:count]))
            run("eval", f"{name}.csv", "--decision", "route", "--url", url, "--out", name)
    assert read_run(tmp_path / "a").header.hash_key
    assert "of 80 cases it loses 0" in run("compare", "a", "b", "--shared").stdout
    [evidence] = manifests.glob("evidence/route/local-*")
    assert " it loses 0" in run("compare", evidence, "a", "--shared").stdout


def test_prompted_evidence_keeps_no_score_that_would_confirm_a_guess(manifests, run, aws):
    write_decision(manifests)
    data = (manifests / "decisions/route.csv").read_bytes()
    (s3 := aws.client("s3")).create_bucket(Bucket="ours")
    s3.put_object(Bucket="ours", Key="route.csv", Body=data)
    pinned = {"source": "s3://ours/route.csv", "sha256": hashlib.sha256(data).hexdigest()}
    apply_changes(manifests / "decisions/route.yaml", {"cases": pinned})
    with served(scorer := ScriptedScorer()) as url:
        found = json.loads(run("certify", "route", "--url", url, "--out", "run", "--json").stdout)
        asked = len(scorer.rows)
        assert run("certify", "route", "--url", url).returncode == 0
    assert len(scorer.rows) - asked < 10
    [path] = manifests.glob("evidence/route/local-*")
    evidence, exact = read_run(path), read_run(manifests.parent / "run")
    stored = {it: it.read_bytes() for it in (path, manifests.parent / "run")}
    assert leaks(stored, giveaways(manifests, "route")) == []
    assert not any(it.logits or it.key for it in evidence.cases)
    assert {
        float(f"{1 - it.confidence:.2g}") - round(1 - it.confidence, 9) for it in evidence.cases
    } == {0}
    policy, abstain = evidence.header.policy, evidence.header.terms.abstain
    assert {it.hash: it.judged(policy, abstain).reason for it in evidence.cases} == {
        it.hash: it.judged(policy, abstain).reason for it in exact.cases
    }
    before = path.read_bytes()
    [offline] = json.loads(run("certify", "route", "--json").stdout)["pools"]
    assert offline["coverage"] == found["coverage"] > 0.5 and path.read_bytes() == before


def test_a_failed_look_counts_whether_or_not_the_next_decision_is_private(manifests, run, tmp_path):
    write_learned(manifests, labelled(450, clues=1), min_coverage=1)
    shutil.copy(manifests / "decisions/intent.csv", tmp_path / "export.csv")
    WordCounter(manifests).certify().save(manifests)
    (manifests / "evidence/intent").rename(manifests / "evidence/earlier")
    run("certify", "intent", "--cases", "export.csv")
    assert WordCounter(manifests).certify().run.header.look.number == 2
