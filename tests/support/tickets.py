"""The shipped tickets as other exports would hold them, and model-labelled ones in German."""

import csv
import random
from itertools import product

from tests.support.processes import ROOT

_GERMAN = {
    "billing": (
        ("Meine Rechnung", "Die Abbuchung", "Der Betrag", "Unsere Gutschrift", "Die Gebühr"),
        (
            "ist viel zu hoch",
            "wurde doppelt berechnet",
            "stimmt überhaupt nicht",
            "fehlt im Auszug",
        ),
    ),
    "access": (
        ("Mein Passwort", "Die Anmeldung", "Der Zugangscode", "Unser Benutzername", "Die PIN"),
        ("wird immer abgelehnt", "ist plötzlich gesperrt", "funktioniert nie", "lief schon ab"),
    ),
    "shipping": (
        ("Mein Paket", "Die Lieferung", "Der Karton", "Unsere Sendung", "Die Ware"),
        ("kam beschädigt hier an", "steckt beim Zoll fest", "ging verloren", "liegt beim Nachbarn"),
    ),
}


def shipped() -> list[tuple[str, str]]:
    with (ROOT / "manifests/decisions/route-ticket.csv").open(encoding="utf-8") as file:
        return [(row["state"], row["label"]) for row in csv.DictReader(file)]


def subject_and_body() -> list[tuple[str, str, str]]:
    """A third have only a subject, and a third a subject that says nothing."""
    forms = (lambda text: (text, ""), lambda text: ("Help", text), lambda text: ("", text))
    return [(*forms[at % 3](text), label) for at, (text, label) in enumerate(shipped())]


def german() -> list[tuple[str, str]]:
    rows = [
        (" ".join(words), label) for label, parts in _GERMAN.items() for words in product(*parts)
    ]
    return random.Random(0).sample(rows, len(rows))
