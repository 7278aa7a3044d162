"""`make bench-exports`: how often untidy exports end in a false certificate, and at what cost."""

import argparse
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import accumulate
from statistics import fmean, median

from benchmarks.verdicts import Verdicts
from logitgate.cases.case import Case, state_hash
from logitgate.cases.groups import grouped
from logitgate.evidence.conclusion import Conclusion
from logitgate_adapter.contract.wire import Row
from tests.support.simulated_exports import CHANGED, UNCHANGED, WORLDS, ending, is_false

EXPORTS, TWINS = 1000, 200
_FOOTER = " Kind regards, the office. This message is meant only for the person it is addressed to."
_FORMS = ("{}", "Re: {}", "{} Any update?", "Following up: {}")


def certificates(verdicts: Verdicts, share: float) -> None:
    exports, twins = round(EXPORTS * share), round(TWINS * share)
    with ProcessPoolExecutor() as pool:
        for name in WORLDS:
            false = list(pool.map(partial(_is_false, name), range(exports)))
            figure = f"{fmean(false):.1%}  ({sum(false[::2])} prompted, {sum(false[1::2])} learned)"
            verdicts.check(f"false, {name}", figure, "at most 5%", met=fmean(false) <= 0.05)
            naive = fmean(list(pool.map(partial(_is_false, name, naive=True), range(twins))))
            print(f"    if rows were taken to be distinct, and every try a first: {naive:.1%}")
            passed = fmean(list(pool.map(partial(_twin_passes, name), range(twins))))
            verdicts.check(
                "its honest twin passes", f"{passed:.1%}", "at least 80%", met=passed >= 0.8
            )


def changes(verdicts: Verdicts, share: float) -> None:
    seeds = range(round(EXPORTS * share))
    with ProcessPoolExecutor() as pool:
        refused = fmean(list(pool.map(_change_is_refused, seeds)))
        vetoed = [it for it in pool.map(_is_vetoed, seeds) if it is not None]
    verdicts.check("a late change is refused", f"{refused:.1%}", "at least 90%", met=refused >= 0.9)
    figure = f"{fmean(vetoed):.1%}  (of {len(vetoed)} that would pass)"
    verdicts.check("no change is refused", figure, "at most 5%", met=fmean(vetoed) <= 0.05)


def grouping(verdicts: Verdicts, _: float) -> None:
    sets = [_mailbox(rows) for rows in (10_000, 100_000)]
    rounds = [[_seconds(cases) for cases in sets] for _ in range(3)]
    small, large = map(median, zip(*rounds, strict=True))
    figure = f"{large / small:.1f}  ({large:.1f} s over {small:.2f} s)"
    verdicts.check("grouping ten times the rows", figure, "at most 12", met=large <= 12 * small)
    for cases in sets:
        groups: dict[str, set[str]] = {}
        for case in grouped(cases):
            groups.setdefault(case.row.id, set()).add(case.group_id)
        whole = fmean([len(it) == 1 for id, it in groups.items() if not id.endswith("/1")])
        print(f"    threads kept whole among {len(cases):,} rows: {whole:.1%}")


def _is_false(name: str, seed: int, *, naive: bool = False) -> bool:
    return is_false(WORLDS[name][0], ending(WORLDS[name][0], seed, naive=naive))


def _twin_passes(name: str, seed: int) -> bool:
    return ending(WORLDS[name][1], seed).verdict is Conclusion.PASS


def _change_is_refused(seed: int) -> bool:
    return ending(CHANGED, seed).verdict is not Conclusion.PASS


def _is_vetoed(seed: int) -> bool | None:
    """Returns None if the export would not pass even without its dates."""
    certificate = ending(UNCHANGED, seed).certificate
    would_pass = certificate.opened and certificate.step.passes
    return certificate.verdict is not Conclusion.PASS if would_pass else None


def _mailbox(rows: int) -> list[Case]:
    """Threads of one to four messages in words of Zipf's law. A third of them have a footer."""
    draw, cases = random.Random(0), list[Case]()
    words = ["".join(draw.choices("etaoinshrdlucmfw", k=draw.randint(2, 8))) for _ in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    while len(cases) < rows:
        text = " ".join(draw.choices(words, cum_weights=weights, k=draw.randint(6, 40)))
        footer, label, length = (
            _FOOTER * (draw.random() < 1 / 3),
            draw.choice("abcd"),
            draw.randint(1, 4),
        )
        thread = f"{len(cases)}/{length}"
        for state in (form.format(text) + footer for form in _FORMS[:length]):
            row = Row(id=thread, state=state, question="", options=())
            cases.append(Case(row=row, hash=state_hash(state), label=label))
    return cases[:rows]


def _seconds(cases: list[Case]) -> float:
    started = time.process_time()
    grouped(cases)
    return time.process_time() - started


def main() -> int:
    parts = {part.__name__: part for part in (grouping, changes, certificates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--share", type=float, default=1, help="the share of the exports to run")
    arguments, verdicts = parser.parse_args(), Verdicts()
    for name in arguments.only or parts:
        parts[name](verdicts, arguments.share)
    return int(verdicts.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
