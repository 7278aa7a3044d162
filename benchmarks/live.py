"""`make bench-live`: the traffic guard, repeated audits, and recovery by sample and learn."""

import csv
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.embedding import over_http
from benchmarks.verdicts import Verdicts, run_parts
from logitgate.cases.draft import drafting
from logitgate.client import Client, Policy, Verdict
from logitgate.evidence.guard import guard_of
from logitgate.evidence.store import read_evidence
from logitgate.manifest import Cases
from logitgate.statistics.sequential import log_e_value, refutes
from logitgate_adapter.contract.guard import TrafficGuard
from tests.support.datasets import DATA, Labelled, all_of_banking77
from tests.support.labelling import HISTORIES, MAX_ERROR, fill, months
from tests.support.processes import ROOT, logitgate, serve
from tests.support.word_counter import write_rows

SEEDS = range(10)
CASES, NEW_INTENTS, ANSWERS, FRESH_LABELS = 5500, 11, 3000, 1500
AUDITS, LABELS_EACH, AUDITED_HISTORIES, LEARNED_HISTORIES = 52, 50, 2000, 20
_SHIFTED = "traffic_shifted"


class Served(NamedTuple):
    """What became of some traffic."""

    automated: float
    wrong: float
    unguarded: float
    wrong_unguarded: float
    """With `unguarded`, what the certified threshold alone would have given."""
    last_held_back: float


class Desk:
    """A bank that has certified `it` on 66 intents. Its traffic has none of those cases."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.random = _project(folder), random.Random(seed)
        rows = [(text.strip(), label) for text, label in all_of_banking77()]
        self.random.shuffle(rows)
        withheld = set(self.random.sample(sorted({label for _, label in rows}), NEW_INTENTS))
        known = [row for row in rows if row[1] not in withheld]
        self.usual, self.new = known[CASES:], [row for row in rows if row[1] in withheld]
        write_rows(folder / "cases.csv", known[:CASES])
        manifests, cases = folder / "manifests", Cases(source=str(folder / "cases.csv"))
        with drafting(manifests, "it", cases, {}) as draft:  # This is `new` without its report.
            draft.write()
        logitgate("certify", "it", "--model", "minilm-l6", cwd=folder).check_returncode()

    def mixed(self, share: float, rows: int) -> list[Labelled]:
        count = min(round(share * rows), len(self.new))
        new = self.random.sample(self.new, count)
        return self.shuffled(new + self.random.sample(self.usual, round(count / share) - count))

    def shuffled(self, rows: Sequence[Labelled]) -> list[Labelled]:
        return self.random.sample(rows, len(rows))

    @contextmanager
    def serving(self) -> Iterator[Client]:
        policy = Policy(rows_per_request=32, concurrency=1)
        with (
            serve(
                "--model", "minilm-l6", "--threads", 1, "--manifests", self.folder / "manifests"
            ) as server,
            Client.for_url(server.url, policy=policy) as client,
        ):
            yield client


def send(client: Client, rows: Sequence[Labelled]) -> Served:
    """Sends a few rows at a time, since the client would put a stream's repeats together."""
    answers = list[object]()
    for start in range(0, len(rows), 32):
        answers += client.stream({"name": "it", "state": it} for it, _ in rows[start : start + 32])
    judged = [
        (it.reason, it.choice != label)
        for it, (_, label) in zip(answers, rows, strict=True)
        if isinstance(it, Verdict)
    ]
    assert len(judged) == len(rows)
    figures = []
    for reasons in (["certified"], ["certified", _SHIFTED]):
        errors = [wrong for reason, wrong in judged if reason in reasons]
        figures += [len(errors) / len(rows), fmean(errors or [0])]
    held_back = [at for at, (reason, _) in enumerate(judged, 1) if reason == _SHIFTED]
    return Served._make([*figures, max(held_back, default=0)])


def guard_and_recovery(verdicts: Verdicts) -> None:
    found = defaultdict(list)
    with ProcessPoolExecutor() as pool:
        for seed, steps in zip(SEEDS, pool.map(_month, SEEDS), strict=True):
            for name, served in steps:
                found[name].append(served)
            each = (f"{it.automated:.1%}/{it.wrong:.1%}" for _, it in steps)
            print(f"    seed {seed}:", *each, flush=True)
    means = {name: Served(*map(fmean, zip(*it, strict=True))) for name, it in found.items()}
    for name, it in means.items():
        guarded, fixed = (f"{a:.1%} automated, {b:.1%} wrong" for a, b in (it[:2], it[2:4]))
        print(f"    {name}: {guarded}; without the guard, {fixed}")
    for name in ("unchanged", "sorted by intent", "Zipf repeats"):
        lost = 100 * (means[name].unguarded - means[name].automated)
        verdicts.check(f"{name}: points lost", f"{lost:.2f}", "at most 1.5", met=lost <= 1.5)
    for name, most in (("20% new", 0.06), ("50% new", 0.09), ("recovered", MAX_ERROR)):
        wrong = means[name].wrong
        verdicts.check(f"{name}: wrong", f"{wrong:.1%}", f"at most {most:.0%}", met=wrong <= most)
    share = means["20% new"].automated
    verdicts.check("20% new: automated", f"{share:.1%}", "at least 55%", met=share >= 0.55)
    last = max(it.last_held_back for it in found["back to normal"])
    verdicts.check("lets go within, at worst", f"{last} answers", "at most 1,000", met=last <= 1000)
    lost = 100 * (means["unchanged"].automated - means["recovered"].automated)
    verdicts.check("recovered: points lost", f"{lost:.1f}", "at most 12", met=lost <= 12)


def _month(seed: int) -> list[tuple[str, Served]]:
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder), seed)
        return [*_under_guard(desk), ("recovered", _recovered(desk))]


def _under_guard(desk: Desk) -> Iterator[tuple[str, Served]]:
    """One server takes all of it in turn, so each change meets a window of usual traffic."""
    usual, intents = (
        desk.usual,
        desk.shuffled([(it, "") for it in sorted({it for _, it in desk.usual})]),
    )
    shares = [1 / rank for rank in range(1, len(usual) + 1)]
    with desk.serving() as client:
        yield "unchanged", send(client, usual)
        yield (
            "Zipf repeats",
            send(client, desk.random.choices(desk.shuffled(usual), shares, k=ANSWERS)),
        )
        for share in (0.2, 0.5):
            yield f"{share:.0%} new", send(client, desk.mixed(share, ANSWERS))
            yield "back to normal", send(client, desk.shuffled(usual)[:1200])
        yield (
            "sorted by intent",
            send(client, sorted(usual, key=lambda it: intents.index((it[1], "")))),
        )


def _recovered(desk: Desk) -> Served:
    """A fifth of the traffic is new, and the commonest intent now goes to the second commonest."""
    (merged, _), (other, _) = Counter(label for _, label in desk.usual).most_common(2)
    rows = [(text, other if label == merged else label) for text, label in desk.mixed(0.2, 3600)]
    month, later = rows[:1800], rows[1800:]
    write_rows(desk.folder / "month.csv", [(text,) for text, _ in month], ["state"])
    _sheet(desk.folder, "month.csv", FRESH_LABELS, dict(month))
    with desk.serving() as client:
        return send(client, later)


def _sheet(folder: Path, export: str, rows: int, labels: Mapping[str, str]) -> Any:
    """Draws a sheet, fills it in, and returns the report of `learn`."""
    sheet = f"sheet-{len(list(folder.glob('*.xlsx')))}.xlsx"
    logitgate("sample", "it", export, "--out", sheet, "--rows", rows, cwd=folder).check_returncode()
    fill(folder / sheet, labels.__getitem__)
    ran = logitgate("learn", "it", sheet, "--json", cwd=folder)
    return json.loads(ran.stdout or sys.exit(ran.stderr))


def _project(folder: Path) -> Path:
    shutil.copytree(
        ROOT / "manifests", folder / "manifests", ignore=shutil.ignore_patterns("private")
    )
    return folder


def start(verdicts: Verdicts) -> None:
    """Each seed shuffles the export, which gives other draws."""
    with (DATA / "banking77/six-intents.csv").open(encoding="utf-8", newline="") as file:
        labels = {row["state"].strip(): row["label"] for row in csv.DictReader(file)}
    options, shares = [f"--option={it}" for it in sorted(set(labels.values()))], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as name:
            folder, texts = _project(Path(name)), random.Random(seed).sample([*labels], len(labels))
            write_rows(folder / "all.csv", zip(texts), ["text"])
            logitgate("new", "it", "all.csv", *options, cwd=folder).check_returncode()
            shares.append(
                [_sheet(folder, "all.csv", 200, labels) for _ in range(2)][-1]["coverage"]
            )
    figure = f"{fmean(shares):.1%}  ({' '.join(f'{100 * it:.0f}' for it in shares)})"
    verdicts.check(
        "from no labels to 400: automated", figure, "at least 90%", met=fmean(shares) >= 0.9
    )


def audits(verdicts: Verdicts) -> None:
    """A rise from 4% to 15% comes after 0 to 1,000 labels, and shows only at an audit's end."""
    draw, labels = np.random.default_rng(0), AUDITS * LABELS_EACH
    histories = (draw.random(labels) < MAX_ERROR for _ in range(AUDITED_HISTORIES))
    wrong = fmean(refutes(log_e_value(it, MAX_ERROR)) for it in histories)
    verdicts.check("52 audits fail wrongly", f"{wrong:.1%}", "at most 5%", met=wrong <= 0.05)
    delays = []
    for before in draw.integers(0, 1001, AUDITED_HISTORIES // 4).tolist():
        errors = draw.random(labels) < np.where(np.arange(labels) < before, 0.04, 0.15)
        ends = (it for it in range(LABELS_EACH, labels, LABELS_EACH) if it > before)
        delays.append(
            next(it for it in ends if refutes(log_e_value(errors[:it], MAX_ERROR))) - before
        )
    delay = fmean(delays)
    verdicts.check(
        "a rise to 15% is found after", f"{delay:.0f} labels", "at most 130", met=delay <= 130
    )


def rounds(verdicts: Verdicts) -> None:
    false = given = 0
    with ProcessPoolExecutor() as pool:
        for name, errors in HISTORIES.items():
            passes = np.array(list(pool.map(partial(months, errors), range(LEARNED_HISTORIES))))
            each = ", ".join(
                f"{a:.1%}: {b:.0%}" for a, b in zip(errors, passes.mean(0), strict=True)
            )
            print(f"    {name}; by each month's error, the share certified: {each}", flush=True)
            false += passes[:, np.array(errors) > MAX_ERROR].sum()
            given += passes.sum()
    figure = f"{false / given:.1%}  ({false} of {given})"
    verdicts.check("false certificates", figure, "at most 5%", met=false <= 0.05 * given)


def cost(verdicts: Verdicts) -> None:
    """The guard is timed while it is tightened, as two servers differ by more than it costs."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        desk = Desk(Path(name), 0)
        manifests, rows = desk.folder / "manifests", desk.mixed(0.5, ANSWERS)
        texts = [text for text, _ in rows]
        server = stack.enter_context(serve("--model", "minilm-l6", "--manifests", manifests))
        ask = over_http(
            server.url,
            "/invocations",
            lambda it: {"decision": {"id": "1", "name": "it", "state": it}},
        )
        with Client.for_url(server.url) as client:
            answers = [client.decide("it", text) for text in texts[:1000]]
        reference = guard_of(read_evidence(manifests, "it")[0][0])
        assert reference
        guard, ratios = TrafficGuard(reference), []
        for _ in range(5):
            started = time.perf_counter()
            ask(texts[:1000], 8)
            served = time.perf_counter()
            for text, it in zip(texts, answers, strict=False):
                guard.observe(text, it.confidence * (it.reason != "unfamiliar_state"))
            ratios.append((time.perf_counter() - served) / (served - started))
        assert guard.threshold
    share = median(ratios)
    verdicts.check("the guard's share of the time", f"{share:.2%}", "under 2%", met=share < 0.02)


if __name__ == "__main__":
    parts = {
        "guard": guard_and_recovery,
        "cost": cost,
        "start": start,
        "audits": audits,
        "rounds": rounds,
    }
    sys.exit(run_parts(__doc__, parts))
