"""`sample`, and the way of its sheet through a spreadsheet program and back."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import openpyxl
import pytest

from logitgate.cases.sets import decision_cases
from logitgate.files.columns import FileOptions
from logitgate.manifest import load_decision
from logitgate.traffic.filled_sheet import read_sheet
from tests.support.labelling import fill
from tests.support.word_counter import LABELS, edit_decision, labelled, write_rows

AWKWARD = [
    '=HYPERLINK("http://example.com","x")',
    "+1 for this; =2+2",
    "@SUM(A1)",
    "#N/A",
    "007",
    "1/2",
    'Grüße, 返金\nand a "second" line',
    "a bell \x07 and _x0041_",
    "long " * 9000,
]


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def read(team, path):
    return read_sheet(team.manifests, "intent", Path(path), FileOptions())


def test_a_sheet_is_blind_explains_the_options_and_allows_a_new_one(team):
    texts = [text for text, _ in team.export(900)]
    said = json.loads(team.run("sample", "intent", "month.csv", "--out", "s.xlsx", "--json").stdout)
    book = openpyxl.load_workbook("s.xlsx")
    header, *rows = book["Rows"].values
    assert header == ("id", "state", "label") and len(rows) == said["rows"] == said["wanted"]
    assert {label for *_, label in rows} == {None}
    places = [texts.index(text) for _, text, _ in rows]
    assert len(set(places)) == len(rows) and 350 < sum(places[:100]) / 100 < 550
    [choices] = book["Rows"].data_validations.dataValidation
    offered = book["Options"][choices.formula1.partition("!")[2].replace("$", "")]
    assert tuple(it.value for [it] in offered) == LABELS and not choices.showErrorMessage
    assert str(choices.sqref) == f"C2:C{len(rows) + 1}"
    assert ("billing", "About billing") in book["Options"].values
    assert {"/s.xlsx", "/month.csv"} <= set(Path(".gitignore").read_text().split())


def test_its_size_follows_the_bound(team):
    team.export(20)

    def wanted(**keys):
        edit_decision(team.manifests, **keys)
        team.run("certify", "intent")
        Path("s.csv").unlink(missing_ok=True)
        return json.loads(
            team.run("sample", "intent", "month.csv", "--out", "s.csv", "--json").stdout
        )["wanted"]

    loose, usual, strict = (wanted(max_error=it) for it in ("20%", "5%", "1%"))
    assert 150 <= loose < 400 < usual < 1000 < strict
    assert wanted(max_error="20%", max_rare_miss="5%") > loose


def test_a_second_sheet_has_other_rows_and_none_is_overwritten(team):
    team.export(100)
    sample = ("sample", "intent", "month.csv", "--rows", 80, "--out")
    team.run(*sample, "a.csv")
    team.run(*sample, "b.csv")
    first, second = ([row[1] for row in rows_of(it)[1:]] for it in ("a.csv", "b.csv"))
    assert not set(first) & set(second[:20]) and "About access" in Path("a.options.txt").read_text()
    assert "may hold labels" in team.run(*sample, "a.csv").stderr
    assert ".xlsx or .csv" in team.run(*sample, "a.xls").stderr
    fill(Path("a.csv"), team.truth.get)
    team.learn("a.csv")
    assert "20 of" in team.run(*sample, "c.csv").stdout
    again = team.run("sample", "intent", "manifests/decisions/intent.csv", "--out", "d.csv")
    assert "labelled already" in again.stderr


def test_the_models_own_answers_are_no_labels(team):
    header, *rows = rows_of(team.sheet(80))
    write_rows(Path("answers.csv"), [[*it, "v1-0"] for it in rows], [*header, "row_hash"])
    assert "own answers" in team.run("learn", "intent", "answers.csv").stderr


@pytest.fixture
def awkward(team):
    write_rows(Path("odd.csv"), zip(AWKWARD), ["state"])
    for name in ("s.xlsx", "s.csv"):
        assert team.run("sample", "intent", "odd.csv", "--out", name).returncode == 0


@pytest.mark.usefixtures("awkward")
def test_users_text_stays_text():
    cells = [row[1] for row in openpyxl.load_workbook("s.xlsx")["Rows"].rows]
    assert {it.data_type for it in cells} == {"s"} and set(AWKWARD[:7]) < {it.value for it in cells}
    assert not [
        it
        for row in rows_of("s.csv")
        for part in row
        for it in part.split(";")
        if it.strip()[:1] in set("=+@")
    ]


@pytest.mark.rehearsal
@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
@pytest.mark.usefixtures("awkward")
def test_a_sheet_that_libreoffice_has_saved_comes_back_whole(team, tmp_path):
    labels = dict(zip(("s.xlsx", "s.csv"), ("Neues Thema ü", "access"), strict=True))
    for name, label in labels.items():
        fill(Path(name), lambda _, label=label: label)
        for kind in ("xlsx", "csv:Text - txt - csv (StarCalc):44,34,76"):
            profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
            command = ["soffice", profile, "--convert-to", kind, "--outdir", "saved", name]
            subprocess.run(command, check=True, capture_output=True)
        for saved in ("saved/s.xlsx", "saved/s.csv"):
            rows = read(team, saved).rows
            assert sorted(it.row.state for it in rows) == sorted(map(str.strip, AWKWARD))
            assert {it.label for it in rows} == {label}


def test_it_is_read_in_the_order_of_the_draw_however_it_was_sorted_and_saved(team):
    header, *rows = rows_of(team.sheet(40, filled=30))
    rows[3][2] = ""
    del rows[5]
    lines = [
        ["Labels for March"],
        [],
        [it.upper() for it in header],
        *sorted(rows, key=lambda it: it[1]),
    ]
    Path("back.csv").write_text("\r\n".join(map(";".join, lines)), encoding="utf-16")
    labels = [it.label for it in read(team, "back.csv").rows]
    assert len(labels) == 30 and [at for at, it in enumerate(labels) if not it] == [3, 5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [*rows, ["mine", "text", "access"]], "sheet.csv:82: this row was not drawn"),
        (lambda rows: [*rows, [*rows[0][:2], "other"]], "line 2 gives this id another label"),
        (
            lambda rows: [[a[0], *b[1:]] for a, b in zip(rows, rows[::-1], strict=True)],
            "undo any sort",
        ),
        (lambda rows: [[*it[:2], ""] for it in rows], "fill in its column label"),
        (lambda rows: [*rows, ["s0123456789-1", "text", ""]], "one at a time"),
        (lambda rows: [["s0123456789-1", *rows[0][1:]]], "the machine on which"),
        (
            lambda rows: [[*rows[0][:2], "shiping"], *rows[1:]],
            "sheet.csv:2: 'shiping' looks like a slip",
        ),
        (lambda rows: [[*it[:2], ""] for it in rows[:-1]] + rows[-1:], "clear the labels below"),
    ],
)
def test_a_spoilt_sheet_is_refused_and_changes_nothing(team, change, message):
    header, *rows = rows_of(sheet := team.sheet(80))
    write_rows(sheet, change(rows), header)
    before, ran = team.files(), team.run("learn", "intent", sheet)
    assert (ran.returncode, team.files()) == (2, before) and message in ran.stderr


def test_a_start_without_labels_keeps_fields_tickets_and_dates(team):
    rows = labelled(400, start=5000)
    lines = [
        (f"T{at // 2}", f"2026-03-{1 + at % 28:02}", "Help", it) for at, (it, _) in enumerate(rows)
    ]
    write_rows(Path("all.csv"), lines, ["Ticket ID", "Created", "Subject", "Body"])
    options = [f"--option={it}=All about {it}" for it in LABELS]
    ran = team.run("new", "desk/fresh", "all.csv", *options, "--max-error", "15%")
    assert ran.returncode == team.run("validate").returncode == 0
    assert (
        "start with logitgate sample" in team.run("certify", "fresh", "--model", "minilm-l6").stderr
    )
    assert team.run(*ran.stdout.splitlines()[-1].split()[1:], "--rows", 400).returncode == 0
    book = openpyxl.load_workbook("fresh.xlsx")
    for _, subject, body, label in list(book["Rows"].rows)[1:]:
        label.value = subject.value == "Help" and dict(rows)[body.value]
    book.save("fresh.xlsx")
    report = json.loads(
        team.run("learn", "fresh", "fresh.xlsx", "--model", "minilm-l6", "--json").stdout
    )
    notes = " ".join(report["notes"])
    assert (
        report["verdict"] == "pass" and "with a related row: 400" in notes and "timestamp" in notes
    )
    text = (team.manifests / "decisions/desk/fresh.yaml").read_text()
    assert "../../private/" in text and "\ncolumns" not in text and "Subject" in text
    assert team.run("certify", "fresh", "--model", "minilm-l6").returncode == 0


@pytest.mark.parametrize("options", [["a"], ["a", "A"], ["a=same", "b=same"]])
def test_options_that_make_no_decision_are_refused(team, options):
    team.export(20)
    ran = team.run("new", "fresh", "month.csv", *(f"--option={it}" for it in options))
    assert ran.returncode == 2 and "two or more" in ran.stderr


def test_a_field_named_label_and_an_option_named_id_come_back_as_they_were(team):
    rows = dict(labelled(300, ["id", "en"], start=5000))
    write_rows(Path("all.csv"), [("from a form", it) for it in rows], ["label", "body"])
    flags = ["--state-column=label", "--state-column=body", "--option=id", "--option=en"]
    assert team.run("new", "language", "all.csv", *flags, "--max-error=15%").returncode == 0
    assert team.run("sample", "language", "all.csv", "--out=s.xlsx", "--rows=300").returncode == 0
    book = openpyxl.load_workbook("s.xlsx")
    for _, _, body, label in list(book["Rows"].rows)[1:]:
        label.value = rows[body.value]
    book.save("s.xlsx")
    ran = team.run("learn", "language", "s.xlsx", "--model", "minilm-l6")
    assert ran.returncode == 0, ran.stderr
    cases = decision_cases(team.manifests, "language", load_decision(team.manifests, "language"))
    assert {it.row.state["body"]: it.label for it in cases.cases} == rows
    assert {it.row.state["label"] for it in cases.cases} == {"from a form"}


def test_a_blank_name_of_a_file_is_refused(team):
    for command in (["sample", "intent", "", "--out=s.csv"], ["certify", "intent", "--cases= "]):
        assert "name is blank" in team.run(*command).stderr


@pytest.mark.parametrize("flags", [["--model=typo"], ["--model=minilm-l6", "--out=month.csv"]])
def test_a_certify_that_cannot_run_leaves_the_decision_and_the_export_alone(team, flags):
    write_rows(export := Path("month.csv"), labelled(300, start=1000))
    before = team.files(), export.read_bytes()
    assert team.run("certify", "intent", "--cases", export, *flags).returncode == 2
    assert (team.files(), export.read_bytes()) == before


def test_a_help_desks_group_is_the_label_if_nothing_else_is(team):
    write_rows(Path("desk.csv"), labelled(300), ["Description", "Group"])
    assert (
        team.run("new", "desk", "desk.csv", "--model=minilm-l6", "--max-error=15%").returncode == 0
    )
