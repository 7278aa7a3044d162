"""Makes a learned decision from a labelled file: drafts it, certifies it, and saves both."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from logitgate.cases.draft import drafting
from logitgate.cases.private import keep_out_of_git
from logitgate.cases.sets import decision_cases
from logitgate.certification.certify import Certification, certify
from logitgate.client.targets import Target
from logitgate.manifest import Cases
from logitgate.scoring.score import Connect
from logitgate.terminal import Say, printable


def new_decision(
    name: str,
    source: Cases,
    settings: Mapping[str, Any],
    misses: Sequence[str],
    *,
    target: Target,
    connect: Connect,
    commit_cases: bool,
    check_unused: Callable[[Iterable[Path]], None],
    say: Say,
) -> tuple[Certification, dict[str, Path]]:
    """Returns the result, and the files written by kind. A failure leaves no decision behind.

    `check_unused` is given the decision's files before any scoring, and may refuse them.
    """
    folder, decision = Path(target.manifests), name.rpartition("/")[2]
    with drafting(folder, name, source, settings, misses, commit_cases=commit_cases) as draft:
        saved = {"decision": draft.path, **({"cases": draft.cases} if draft.cases else {})}
        check_unused(saved.values())
        if draft.decision.private:
            keep_out_of_git(Path(source.source), folder.parent, lambda it: say(f"note: {it}"))
        cases = decision_cases(folder, decision, draft.decision)
        named = draft.decision.files[0].columns.named
        state, label = (named.get(it, it) for it in ("state", "label"))
        found = f"Found {len(cases.cases):,} cases of {len(draft.decision.options)} options"
        say(printable(f'{found}, in the columns "{state}" and "{label}"'))
        with connect(target) as connection:
            result = certify(
                connection, folder, decision, draft.decision, cases=cases, with_diagnostics=True
            )
        draft.write()
    return result, saved | {"evidence": result.save(folder), "head": result.head_path(folder)}
