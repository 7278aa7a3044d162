"""A decision's first month, with the real model, the real server and the real commands."""

import json
import random
from pathlib import Path
from statistics import fmean

import pytest

from logitgate.client import Client
from tests.support.datasets import all_of_banking77
from tests.support.labelling import fill
from tests.support.processes import serve
from tests.support.word_counter import write_rows

KNOWN = (
    *("card_arrival", "exchange_rate", "change_pin", "terminate_account", "request_refund"),
    *("transaction_charged_twice", "declined_card_payment", "pending_transfer", "age_limit"),
    *("top_up_failed", "cash_withdrawal_charge", "lost_or_stolen_phone", "cancel_transfer"),
    *("country_support", "edit_personal_details", "automatic_top_up"),
)
NEW = ("pin_blocked", "declined_transfer", "Refund_not_showing_up")
MERGED = {"transaction_charged_twice": "request_refund"}
MAX_ERROR = 0.05


@pytest.mark.rehearsal
@pytest.mark.usefixtures("shared_data", "embedding")
def test_the_bound_is_lost_and_two_commands_bring_it_back(manifests, run):
    rows = [(text.strip(), label) for text, label in all_of_banking77()]
    random.Random(0).shuffle(rows)
    known = [row for row in rows if row[1] in KNOWN]
    write_rows(Path("cases.csv"), known[:1000])
    assert run("new", "intent", "cases.csv").returncode == 0
    later = [
        (text, MERGED.get(it, it))
        for text, it in known[1000:] + [it for it in rows if it[1] in NEW]
    ]
    random.Random(1).shuffle(later)
    month, next_month = later[:1100], later[1100:]

    def served(traffic, log=None):
        """Returns each answer's reason, and whether it is wrong."""
        with (
            serve("--model", "minilm-l6", "--manifests", manifests, log=log) as server,
            Client.for_url(server.url) as client,
        ):
            answers = list(client.stream({"name": "intent", "state": it} for it, _ in traffic))
        return [
            (it.reason, it.choice != label) for it, (_, label) in zip(answers, traffic, strict=True)
        ]

    def error(answers, *reasons):
        return fmean(wrong for reason, wrong in answers if reason in reasons)

    answers = served(month, log := [])
    Path("log").write_text("".join(log))
    assert '"tightened": true' in Path("log").read_text()
    # The guard holds back much of the new topics, but it cannot see a label change its meaning.
    assert MAX_ERROR < error(answers, "certified") < error(answers, "certified", "traffic_shifted")

    write_rows(Path("month.csv"), [(text, "automated") for text, _ in month])
    assert (
        run("sample", "intent", "month.csv", "--out", "sheet.xlsx", "--rows", 1000).returncode == 0
    )
    fill(Path("sheet.xlsx"), dict(month).get)
    audit = json.loads(run("audit", "intent", "sheet.xlsx", "--log", "log", "--json").stdout)
    assert (
        audit["verdict"] == "fail" and audit["by_option"]["transaction_charged_twice"]["share"] == 1
    )
    ran = run("learn", "intent", "sheet.xlsx", "--json")
    lesson = json.loads(ran.stdout)["learned"]
    assert (ran.returncode, lesson["earlier_certificate"]["verdict"]) == (0, "fail")
    assert lesson["options"] == sorted(NEW)
    assert MERGED.items() <= {(it["was"], it["now"]) for it in lesson["relabelled"]}

    answers = served(next_month)
    assert error(answers, "certified") <= MAX_ERROR
    assert fmean(reason == "certified" for reason, _ in answers) > 0.8
