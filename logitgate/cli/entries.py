"""Prints an entry of an environment's history."""

from typing import TYPE_CHECKING

from logitgate.terminal import printable

if TYPE_CHECKING:
    from logitgate.promotion.history import HistoryEntry


def show_entry(entry: "HistoryEntry") -> None:
    by = f" by {entry.by}" if entry.by else ", as cdk deploy left it"
    print(f"{entry.releases}  {entry.time}  {entry.action}{by}")
    details = [f"{name}: {served}" for name, served in entry.endpoints.items()]
    details += [f"evidence: {path}" for path in entry.evidence]
    details += [
        f"{key}: {it}" for key in ("commit", "override", "reason") if (it := getattr(entry, key))
    ]
    details += [f"held back: what {hold.endpoint} served before" for hold in entry.holds]
    for detail in details:
        print(f"  {printable(detail)}")
