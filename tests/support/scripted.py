"""A scorer whose skill a test chooses, and a decision for it. Its states say their own label."""

import json
import random
from contextlib import contextmanager

from logitgate.client.transports import Reply
from logitgate_adapter.contract.errors import Code, RequestError
from tests.support.file_server import Answer, FileServer

OPTIONS = ("billing", "access", "shipping", "none")
DECISION = """\
version: 1
question: Which team?
options:
  - {id: billing, description: Charges}
  - {id: access, description: Signing in}
  - {id: shipping, description: Parcels}
  - {id: none, description: None of these, abstain: true}
cases: route.csv
max_error: 0.1
"""


def write_decision(manifests, cases=450, extra=""):
    """Makes `route` the folder's only decision."""
    folder = manifests / "decisions"
    for path in folder.iterdir():
        path.unlink()
    labels = [OPTIONS[number % len(OPTIONS)] for number in range(cases)]
    rows = [f"t{number},{label} ticket {number},{label}" for number, label in enumerate(labels)]
    (folder / "route.csv").write_text("\n".join(["id,state,label", *rows, ""]))
    (folder / "route.yaml").write_text(DECISION + extra)


class ScriptedScorer:
    """A transport. `skill` is added to the logit of the option that the state starts with."""

    name = "scripted"

    def __init__(self, skill=3.0, *, fingerprint="f" * 32, hardware="L4", fault=None):
        """`fault` sees each row first, and may raise."""
        self.skill, self.fault, self.rows = skill, fault, []
        self.model = {"name": "scripted", "fingerprint": fingerprint, "hardware": hardware}

    def send(self, body):
        if not (row := json.loads(body).get("decision")):
            return Reply.refusing(RequestError(Code.INVALID_REQUEST, "send one decision"))
        try:
            if self.fault:
                self.fault(row)
        except RequestError as error:
            return Reply.refusing(error)
        self.rows.append(row)
        return Reply.of({"result": self.result(row)})

    def result(self, row):
        state, ids = str(row["state"]), [option["id"] for option in row["options"]]
        logits = [
            random.Random(state + name).gauss(self.skill * state.startswith(name), 1)
            for name in ids
        ]
        weights = [2.718281828**logit for logit in logits]
        return {
            "id": row["id"],
            "option_ids": ids,
            "option_logits": logits,
            "probabilities": [weight / sum(weights) for weight in weights],
            "allowed_token_mass": 0.99,
            "unknown_share": 0,
            "model": self.model,
        }

    def close(self):
        pass


@contextmanager
def served(transport):
    """The URL of a server on loopback that answers as `transport` does."""

    def answer(request):
        reply = transport.send(request.body)
        return Answer(reply.body, reply.status)

    with FileServer() as web:
        web.routes |= dict.fromkeys(("/invocations", "/v1/systemone"), answer)
        yield web.url
