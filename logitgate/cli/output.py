"""Sends a report to the terminal, as text or JSON, and to the files that were asked for."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logitgate.cli import options
from logitgate.cli.display import note
from logitgate.errors import InputError
from logitgate.terminal import is_attended

if TYPE_CHECKING:
    from logitgate.certification.choose import Choice
    from logitgate.reports.report import Report

_WITHHELD = (
    "The cases are private, so each is shown by its file and line. --show-text adds its text."
)


@dataclass(frozen=True, kw_only=True)
class Output:
    """A group of flags that say where a report goes."""

    report: options.Report = None
    no_text: options.NoText = False
    show_text: options.ShowText = False
    as_json: options.Json = False

    @property
    def _run_file(self) -> Path | None:
        return None

    def with_report(self, manifests: Path, decision: str) -> tuple["Output", Path]:
        """Returns these flags with the report that a command writes unasked, and that report."""
        report = self.report or manifests.parent / "reports" / f"{decision}.html"
        return replace(self, report=report), report

    def check(self, inputs: Iterable[Path] = ()) -> None:
        """Checks that the files can be written. Call it before scoring, which may take an hour."""
        if self.no_text and self.show_text:
            raise InputError("--no-text and --show-text contradict each other", "give one of them")
        taken = {path.resolve() for path in inputs}
        for path in filter(None, (self._run_file, self.report)):
            if (place := path.resolve()) in taken:
                raise InputError(f"this command uses {path} already", "write to another file")
            taken.add(place)
            if place.exists() and not place.is_file():
                raise InputError(f"{path} is not a file", "name one to write")
            folder = next(parent for parent in place.parents if parent.exists())
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise InputError(f"cannot write {path}", "name a file in a folder of yours")

    def write(
        self, findings: "Report", saved: Mapping[str, Path] | None = None, brief: str = ""
    ) -> None:
        """Prints the report and writes its files. `saved` lists other files written, by kind.

        `brief` is printed in place of the report's text. Unless it is asked for, the text of
        private cases goes only to a person's terminal.
        """
        from logitgate.evidence.run_file import write_run
        from logitgate.files.git import keep_out_of_git
        from logitgate.files.writing import write_whole
        from logitgate.reports import text

        shown, files = findings, dict(saved or {})
        if self.no_text or (findings.private and not self.show_text):
            findings = findings.without_text()
            if not self.no_text:
                findings = replace(findings, notes=[*findings.notes, _WITHHELD])
            shown = shown if is_attended() and not self.no_text else findings
        # A run's exact scores would confirm a guess at a text.
        telling = (
            [self._run_file, self.report] if self.show_text else [self._run_file] * findings.private
        )
        for path in filter(None, telling):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            path.chmod(0o600)
            keep_out_of_git(path, Path(), note)
        if self._run_file:
            write_run(self._run_file, findings.sides[0].run)
            files["run"] = self._run_file
        if self.report:
            from logitgate.reports.html import render

            write_whole(self.report, render(findings).encode(errors="replace"))
            files["report"] = self.report
        if brief and not self.as_json:
            print(brief)
        else:
            self._print(text.as_json(shown) if self.as_json else text.as_text(shown), files)

    def write_choice(self, choice: "Choice") -> None:
        """Prints the choice of a model, and writes its report."""
        from logitgate.files.writing import write_whole
        from logitgate.reports.choice import as_json, as_text

        files = {}
        if self.report:
            from logitgate.reports.html import render_choice

            write_whole(self.report, render_choice(choice).encode(errors="replace"))
            files["report"] = self.report
        self._print(as_json(choice) if self.as_json else as_text(choice), files)

    @staticmethod
    def _print(shown: dict[str, Any] | str, files: Mapping[str, Path]) -> None:
        if isinstance(shown, dict):
            print(json.dumps(shown | {"files": {kind: str(path) for kind, path in files.items()}}))
        else:
            print(shown, *(f"  {kind}: {path}" for kind, path in files.items()), sep="\n")


@dataclass(frozen=True, kw_only=True)
class RunOutput(Output):
    out: options.Out = None

    @property
    def _run_file(self) -> Path | None:
        return self.out
