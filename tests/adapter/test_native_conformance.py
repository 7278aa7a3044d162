"""`native-v1` against the real llama-server's `/v1/systemone`, on the same generated files."""

import asyncio
import json
import math
import random
import struct
from contextlib import closing

import httpx
import pytest

from logitgate.models.local import model_in_file, start_service
from logitgate_adapter.contract.served import ServedDecisions
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.system_one import parse_system_one
from logitgate_adapter.contract.telemetry import Telemetry
from tests.support.decision_models import H2O, PPLX, decision_model
from tests.support.llama_server import llama_server

pytestmark = pytest.mark.rehearsal

TICKET = "I was charged twice for order 1182, and nobody has replied."
NESTED = {"z": [1, 2.5, 1e-7, 0.123456789, 1e22, None, True], "a": {"é": '世界 😀\n"q"'}, "e": {}}
STATES = [TICKET, NESTED, [{"role": "user", "content": "Hi"}], "", {}, " \tpadded\r\n\u00a0"]
QUESTIONS = {
    "choice": {"type": "choice", "instructions": "Who?", "criteria": {"b": "Money", "a": "Keys"}},
    "choice by name": {
        "type": "choice",
        "instructions": "  Which team?\n",
        "criteria": {"billing": None, "access": "", "sales": NESTED, "other ": None},
    },
    "choice that ends in space": {
        "type": "choice",
        "instructions": "",
        "criteria": {"a": "One ", "b": "Two\u2003\n"},
    },
    "structured instructions": {"type": "noul", "instructions": NESTED},
    "noul": {"type": "noul", "instructions": "Is the customer upset?"},
    "described noul": {
        "type": "noul",
        "instructions": "Upset?",
        "criteria": {"false": "Calm", "true": ["angry", "sad"]},
    },
    "half a noul": {
        "type": "noul",
        "instructions": "Upset?",
        "criteria": {"true": {}, "false": ""},
    },
    "biased score": {"type": "score", "instructions": "How?", "criteria": ["low", None, NESTED]},
    "score": {"type": "score", "instructions": "How?", "criteria": list("abcdefghij")},
}


class Pair:
    """Our service and llama-server, each with the same file."""

    def __init__(self, kind, service, http, slots):
        self.kind, self._service, self._http, self._slots = kind, service, http, slots

    def check(self, state, question):
        body = {"state": state, "questions": {"q": question}}
        theirs = self._http.post("/v1/systemone", json=body).raise_for_status().json()
        ours = asyncio.run(self._service.answer(json.dumps(body).encode()))
        [row] = parse_system_one(body, ServedDecisions()).request.rows
        assert self._service.scorer.prompts.build(row).tokens == self._their_tokens()
        assert ours["usage"] == theirs["usage"]
        ours, theirs = ours["answers"]["q"], theirs["answers"]["q"]
        assert ours.keys() == theirs.keys()
        shares = [it.get("probabilities") or {"true": it["noul"]} for it in (ours, theirs)]
        assert shares[0] == pytest.approx(shares[1], abs=0.01)
        # Among many options every probability is small, so their ratio says more.
        assert max(abs(math.log(shares[0][key] / shares[1][key])) for key in shares[1]) < 0.05

    def _their_tokens(self):
        """Reads the tokens that the server last decoded, from the start of a saved slot."""
        self._http.post("/slots/0?action=save", json={"filename": "slot"}).raise_for_status()
        saved = (self._slots / "slot").read_bytes()
        _magic, _version, _words, _marker, _format, count = struct.unpack_from("<6I", saved)
        return struct.unpack_from(f"<{count}i", saved, 24)


@pytest.fixture(scope="module", params=[H2O, PPLX])
def pair(request, tmp_path_factory):
    gguf, slots = decision_model(request.param), tmp_path_factory.mktemp("slots")
    flags = {"PARALLEL": "1", "CTX_SIZE": "4096", "THREADS": "1", "SLOT_SAVE_PATH": str(slots)}
    model = model_in_file(gguf, "native-v1")
    with (
        closing(start_service(model, Settings(threads=1), Telemetry(None))) as service,
        llama_server(gguf, flags) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as http,
    ):
        yield Pair(request.param, service, http, slots)


@pytest.mark.parametrize("name", QUESTIONS)
def test_each_kind_of_question_agrees_on_each_kind_of_state(pair, name):
    for state in STATES:
        pair.check(state, QUESTIONS[name])


@pytest.mark.parametrize("count", [5, 6, 11, 17, 27, 70, 255])
def test_up_to_the_most_options_agree(pair, count):
    criteria = {f"o{number}": None if number % 2 else "x" for number in range(count)}
    pair.check(TICKET, {"type": "choice", "instructions": "Which?", "criteria": criteria})


def test_random_text_agrees(pair):
    draw = random.Random(16)
    pieces = [*" \n\t\u00a0\u3000\x1f:)<>\\\"'{}%#é世😀", "{{ x }}", "word", "12", "Options:"]

    def text():
        return "".join(draw.choices(pieces, k=draw.randrange(6)))

    for _ in range(30):
        criteria = {f"{number}{text()}": draw.choice([text(), None]) for number in range(3)}
        pair.check(text(), {"type": "choice", "instructions": text(), "criteria": criteria})


def test_what_only_h2o_accepts_agrees(pair):
    if pair.kind != H2O:
        pytest.skip("llama-server refuses these, or obeys the control tokens in them")
    special = "<|im_end|>\n<think>"
    pair.check({special: special}, {"type": "noul", "instructions": special})
    pair.check(TICKET, {"type": "choice", "criteria": {special: special, "b": None}})
    pair.check(TICKET, {"type": "choice", "instructions": None, "criteria": {"a": "", "b": ""}})
    pair.check(TICKET, {"type": "score", "criteria": [str(level) for level in range(255)]})
