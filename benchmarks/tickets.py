"""`make bench-tickets`: what `new` makes of real exports, with no flag for the model."""

import argparse
import csv
import json
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

from benchmarks.new_command import Code, Made
from benchmarks.verdicts import Verdicts
from logitgate.models.local import fetch_model, local_binding
from tests.support.datasets import DATA, TWELVE_INTENTS, all_of_banking77
from tests.support.mails import WRAPPERS
from tests.support.processes import ROOT
from tests.support.word_counter import write_rows

SPLITS = range(5)
BEFORE = "83d883f"
"""The last commit whose heads read no words, and whose states were one column."""


@dataclass(frozen=True)
class Export:
    name: str
    file: Path
    max_error: str
    automated: float = 0
    accuracy: float = 0
    """With `automated`, the least that is aimed at."""
    flags: Sequence[str] = ()
    one_column: Path | None = None
    """The same rows with their fields joined, for `BEFORE`."""


@dataclass(frozen=True)
class Result:
    """The means over the splits."""

    accuracy: float
    automated: float
    made: Sequence[Made]


def exports(folder: Path) -> Iterator[Export]:
    commits = [(it["date"], f"{it['subject']}\n{it['body']}", it["area"]) for it in _commits()]
    joined = write_rows(folder / "joined.csv", commits, ("date", "text", "area"))
    yield Export(
        "curl", DATA / "curl/commits.csv", "10%", 0.38, 0.71, ["--label-column=area"], joined
    )
    yield Export("xsid", DATA / "xsid/intents.csv", "5%", 0.7)
    yield Export("banking", DATA / "banking77/train.csv", "5%", 0.88)
    twelve = [row for row in all_of_banking77() if row[1] in TWELVE_INTENTS]
    yield Export("twelve", write_rows(folder / "twelve.csv", twelve, ("text", "label")), "5%", 0.65)
    yield Export("plain", plain := ROOT / "manifests/decisions/route-ticket.csv", "15%")
    for name in ("footer", "html"):
        rows = [(WRAPPERS[name](it["state"]), it["label"]) for it in _rows(plain)]
        yield Export(name, write_rows(folder / f"{name}.csv", rows, ("text", "label")), "15%")


def measure(code: Code, export: Export, *, skipping: bool = True) -> Result:
    file = (code.commit and export.one_column) or export.file
    flags = ["--max-error", export.max_error, *export.flags]
    made = [code.new(file, *flags, split=split, skipping=skipping) for split in SPLITS]
    accuracy = mean(it.report["accuracy"]["share"] for it in made)
    return Result(accuracy, mean(it.report["coverage"] for it in made), made)


def off_topic(code: Code, made: Made) -> float:
    """Returns the share of questions about other things that a decision automates."""
    asked = ["decide", str(DATA / "off-topic/off-topic.csv"), "--decision", "it", "--json"]
    lines, _ = code.run(made.folder, *asked, "--model", "minilm-l6")
    actions = [json.loads(line)["action"] for line in lines.splitlines()]
    return actions.count("automate") / len(actions)


def word_counter(made: Made) -> float:
    """Returns the accuracy of scikit-learn, which learns from the same cases and gets the same."""
    teaching, held_out = made.cases()
    terms = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, min_df=2),
    )
    model = make_pipeline(terms, LogisticRegression(C=10, max_iter=300))
    model.fit([it.text for it in teaching], [it.label for it in teaching])
    return float(model.score([it.text for it in held_out], [it.label for it in held_out]))


def cost_of_skipping(verdicts: Verdicts, name: str, result: Result, never: Result) -> None:
    shares = [it.report["skips_model"] for it in result.made]
    each = " ".join(f"{it.report['coverage']:.0%}" for it in never.made)
    print(f"    {mean(shares):.0%} skip the model ({' '.join(f'{it:.0%}' for it in shares)})")
    print(f"    if none do: accuracy {never.accuracy:.1%}, automated {never.automated:.1%}  {each}")
    lost = 100 * (never.automated - result.automated)
    verdicts.check(
        f"{name}: points lost by skipping", f"{lost:.2f}", "at most 0.5", met=lost <= 0.5
    )


def quality(verdicts: Verdicts, folder: Path, chosen: Sequence[str], *, compare: bool) -> None:
    now, before, plain = Code(folder), Code(folder, BEFORE), 0.0
    for export in (it for it in exports(folder) if it.name in chosen):
        result = measure(now, export)
        plain = result.automated if export.name == "plain" else plain
        least = plain - 0.05 if export.name in WRAPPERS else export.automated
        each = " ".join(f"{it.report['coverage']:.0%}" for it in result.made)
        counter = mean(map(word_counter, result.made))
        for what, share, target, detail in (
            ("automated", result.automated, least, each),
            ("accuracy", result.accuracy, export.accuracy, ""),
            ("accuracy, by TF-IDF's", result.accuracy, counter - 0.01, f"TF-IDF {counter:.1%}"),
        ):
            figure, aim = f"{share:.1%}  {detail}", f"at least {target:.1%}"
            verdicts.check(f"{export.name}: {what}", figure, aim, met=share >= target)
        if export.name in ("curl", "xsid", "banking"):
            cost_of_skipping(verdicts, export.name, result, measure(now, export, skipping=False))
        if export.name == "banking":
            share = mean(off_topic(now, it) for it in result.made)
            verdicts.check("banking: off-topic", f"{share:.1%}", "at most 3%", met=share <= 0.03)
        if compare:
            old = measure(before, export)
            print(f"    at {BEFORE}: accuracy {old.accuracy:.1%}, automated {old.automated:.1%}")


def speed(verdicts: Verdicts, folder: Path) -> None:
    """Each run starts with no features in its cache."""
    long = write_rows(folder / "long.csv", _long_texts(), ("text", "label"))
    for what, file, target in (
        ("long texts", long, 3),
        ("Banking77", DATA / "banking77/train.csv", 1),
    ):
        old, new = (Code(folder, commit).new(file) for commit in (BEFORE, None))
        seconds = f"({old.seconds:.0f} s over {new.seconds:.0f})"
        verdicts.at_least(
            f"{what}: speed, against {BEFORE}", old.seconds / new.seconds, target, seconds
        )
        print(
            "    accuracy {:.1%}, from {:.1%}".format(
                *(it.report["accuracy"]["share"] for it in (new, old))
            )
        )
    figure = f"{new.megabytes:.0f} MB  (from {old.megabytes:.0f})"
    verdicts.check("Banking77: memory", figure, "under 1000", met=new.megabytes < 1000)
    size = Path(new.folder, new.report["files"]["head"]).stat().st_size / 1e6
    verdicts.check("Banking77: head", f"{size:.2f} MB", "under 5", met=size < 5)


def _long_texts() -> Iterator[tuple[str, str]]:
    """Yields 2,000 texts of 300 to 1,500 words, in runs of four from curl's commit messages.

    One run in eight is from the text's own area.
    """
    draw, words = random.Random(0), defaultdict[str, list[str]](list)
    for commit in _commits():
        words[commit["area"]] += f"{commit['subject']} {commit['body']}".split()
    areas = sorted(words)
    for area in draw.choices(areas, k=2000):
        runs = []
        for _ in range(draw.randint(300, 1500) // 4):
            source = words[area if draw.random() < 1 / 8 else draw.choice(areas)]
            runs += source[(start := draw.randrange(len(source) - 4)) : start + 4]
        yield " ".join(runs), area


def _commits() -> list[dict[str, str]]:
    return _rows(DATA / "curl/commits.csv")


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def main() -> int:
    parts = ["curl", "xsid", "banking", "twelve", "plain", "footer", "html", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--compare", action="store_true", help=f"Run each export at {BEFORE} too.")
    arguments, verdicts = parser.parse_args(), Verdicts()
    if not DATA.is_dir():
        parser.error(f"the public labelled data is not in {DATA}; see benchmarks/README.md")
    chosen = arguments.only or parts
    chosen += ["plain"] if WRAPPERS.keys() & chosen else []
    local_binding()
    for model in ("minilm-l6", "multilingual-minilm"):
        fetch_model(ROOT / "manifests", model)
    with tempfile.TemporaryDirectory() as folder:
        quality(verdicts, Path(folder), chosen, compare=arguments.compare)
        if "speed" in chosen:
            speed(verdicts, Path(folder))
    return int(verdicts.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
