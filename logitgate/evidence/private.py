"""The form in which evidence holds private cases.

Anyone can run the model on a guess, so an exact score would confirm it as surely as a hash. The
evidence keeps only as much of each score as the policy needs, which many states share.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from decimal import ROUND_CEILING, Context, Decimal

from logitgate.cases.keys import HashKey
from logitgate.evidence.runs import Run, Scored

_TWO_DIGITS = Context(prec=2, rounding=ROUND_CEILING)
_LEAST, _MOST = 0.001, 0.999999


def coarse(confidence: float) -> float:
    """Rounds down until the doubt has two digits, as in 0.47 or 0.9987.

    Thresholds take only such values too, so a rounded confidence passes just the ones that it did.
    """
    doubt = _TWO_DIGITS.subtract(1, Decimal(str(confidence)))
    return min(max(float(1 - doubt), _LEAST), _MOST)


def blurred(run: Run) -> Run:
    """Returns evidence whose policy gives each case the same action, from rounded scores."""
    policy = run.header.policy
    assert policy

    def blur(case: Scored) -> Scored:
        judged, familiarity = case.judged(policy, ()), case.familiarity
        if familiarity is not None:
            familiarity = -1.0 if familiarity < (policy.min_familiarity or -1) else 1.0
        return replace(
            case,
            logits=(),
            key=None,
            chosen=judged.choice if judged else None,
            confidence=coarse(judged.confidence) if judged else None,
            letter_mass=math.floor(case.letter_mass * 10) / 10,
            unknown_share=math.ceil(case.unknown_share * 10) / 10,
            familiarity=familiarity,
        )

    return Run(run.header, list(map(blur, run.cases)))


def keyed(run: Run, key: HashKey) -> Run:
    """Returns a run of unkeyed hashes as it would have been under a key, to compare with others."""
    cases = [
        replace(case, hash=key.apply(case.hash), group=case.group and key.apply(case.group))
        for case in run.cases
        if not case.must_pass
    ]
    cases.sort(key=lambda case: case.hash)
    return Run(run.header.model_copy(update={"hash_key": key.id}), cases)


def under_one_key(old: Run, new: Run, keys: Iterable[HashKey]) -> tuple[Run, Run]:
    """Gives an unkeyed run the other one's key, if that is among `keys`."""
    for key in keys:
        if {old.header.hash_key, new.header.hash_key} == {None, key.id}:
            old, new = (it if it.header.hash_key else keyed(it, key) for it in (old, new))
    return old, new
