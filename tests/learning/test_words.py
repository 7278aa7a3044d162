"""What a head learns from the words of its cases, beside a model that may be of no help."""

import random

import numpy as np
import pytest

from logitgate.cases.case import Case
from logitgate.cases.keys import HashKey
from logitgate.evidence.bounds import Limit
from logitgate.evidence.conclusion import Conclusion
from logitgate.learning.disguise import disguised
from logitgate.reports.report import of_certification
from logitgate.statistics.threshold import NEVER, Split, most_automated
from logitgate_adapter.contract.plain_text import EXCERPT_CHARS
from logitgate_adapter.contract.wire import Row
from tests.support.word_counter import (
    LABELS,
    WordCounter,
    edit_decision,
    labelled,
    own_word,
    write_learned,
)

ROWS = labelled(360)
NOTICE = "Diese Nachricht ist vertraulich. Bitte löschen Sie sie, falls sie nicht für Sie ist."


def learn(manifests, rows, labels=LABELS, **options):
    write_learned(manifests, rows, labels)
    return (counter := WordCounter(manifests)), counter.certify(**options)


def test_the_words_find_a_clue_that_lies_past_all_that_the_model_reads(manifests):
    def padding(number):
        return " ".join(own_word(f"{number} {at}") for at in range(80))

    rows = [(f"{padding(at)} {text}", label) for at, (text, label) in enumerate(ROWS[:300])]
    counter, found = learn(manifests, rows, with_diagnostics=True)
    assert max(map(len, counter.states)) == EXCERPT_CHARS
    accuracy = {name: it.accuracy for name, it in found.diagnostics.candidates.items()}
    assert accuracy["model"] < 0.5 and accuracy["both"] > 0.95 < accuracy["words"]
    assert np.mean([case.right for case in found.run.cases]) > 0.95


def test_boilerplate_is_learned_and_a_common_sentence_that_tells_is_kept(manifests):
    telling = {"billing": "It is about money.", "access": "", "shipping": ""}
    rows = [(f"{text}. {telling[label]} {NOTICE}", label) for text, label in ROWS]
    counter, found = learn(manifests, rows)
    shown = " ".join(counter.states)
    assert "vertraulich" not in shown and shown.count("about money") == 120
    assert found.verdict is Conclusion.PASS and len(found.head.boilerplate) == 2


def test_a_sentence_that_marks_a_rare_option_or_holds_a_code_is_no_boilerplate(manifests):
    codes = dict(zip(LABELS, (5001, 4002, 3007), strict=True))
    rows = [(f"Sync fails with error {codes[label]}. {text}", label) for text, label in ROWS]
    denials = [*labelled(24, ["fraud"], start=900), *labelled(24, start=950)]
    rows += [(f"I did not pay this. {text}", label) for text, label in denials]
    assert not learn(manifests, rows, (*LABELS, "fraud"))[1].head.boilerplate


def test_a_word_of_two_tickets_an_address_and_a_long_number_get_no_weight(manifests):
    extra = ["Quixote"] * 2 + ["zed@example.org 99887766"] * 200 + [""] * 158
    _, found = learn(manifests, [(f"{a} {it}", b) for (a, b), it in zip(ROWS, extra, strict=True)])

    def columns(text):
        return found.head.prepare(text).words.columns.tolist()

    assert not columns("Quixote") and columns("billinga")
    assert columns("zed@example.org 99887766") == columns("ann@other.net 12345")


def test_an_option_with_two_cases_has_no_word_weights(manifests):
    _, found = learn(manifests, ROWS + labelled(2, ["rare"], start=999), (*LABELS, "rare"))
    assert found.head.arrays["words.weights"].any(axis=0).tolist() == [True, True, True, False]


def test_every_figure_is_held_to_the_bounds_on_misses(manifests):
    """A third of the fraud looks routine, which max_error alone would allow."""
    rows = labelled(900, ["routine"]) + labelled(60, ["fraud"], start=900)
    rows += [(text, "fraud") for text, _ in labelled(30, ["routine"], start=960)]
    write_learned(manifests, rows, ["routine", "fraud"], max_rare_miss="none")

    def coverages():
        found = WordCounter(manifests).certify(with_diagnostics=True)
        advice = of_certification(found).advice
        return [
            *(it.coverage for it in advice.diagnostics.candidates.values()),
            advice.forecasts[0.1].share,
        ]

    assert min(coverages()) > 0.9
    options = [{"id": it, "description": it} for it in ("routine", "fraud")]
    edit_decision(manifests, options=[options[0], options[1] | {"max_miss": 0.05}])
    assert max(coverages()) < 0.5


@pytest.mark.parametrize("seed", range(20))
def test_the_most_that_could_be_automated_is_what_trying_every_threshold_finds(seed):
    draw = random.Random(seed)
    part = Split(
        np.array(draw.choices([NEVER, 0.5, 0.6, 0.7, 0.8, 0.9], k=40)),
        np.array(draw.choices([False, True], [5, 1], k=40)),
        np.array(draw.choices("ab", k=40)),
    )
    limits = [Limit("max_error", 0.2), Limit("max_miss", 0.1, ("a",))]

    def holds(threshold):
        tallies = [part.under(it).tally(threshold, it) for it in limits]
        return all(it.errors <= it.bound * it.cases for it in tallies)

    shares = [np.mean(part.confidence >= it) for it in (0.5, 0.6, 0.7, 0.8, 0.9) if holds(it)]
    assert most_automated(part, limits) == max(shares, default=0)


def test_a_rare_address_at_the_start_of_a_nested_line_is_disguised():
    row = Row(id="1", state={"mail": {"to": "Hello\njohn@example.org"}}, question="", options=())
    [shown] = disguised([Case(row=row, hash="a", label="a", key=HashKey.from_content(b"a"))])
    assert "john" not in shown.text and "@example.org" in shown.text
