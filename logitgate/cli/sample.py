"""`logitgate sample`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note
from logitgate.terminal import DEFAULT_MANIFESTS, command_line


def sample(
    name: Annotated[str, Argument(metavar="DECISION")],
    file: Annotated[str, Argument(help="An export of all recent traffic, here or in S3.")],
    *,
    out: Annotated[Path, Option(metavar="SHEET", help="The sheet to write, as .xlsx or .csv.")],
    rows: Annotated[
        int | None,
        Option(min=1, max=20_000, metavar="N", help="Rows to draw. [default: what it needs]"),
    ] = None,
    reading: options.TrafficFileFlags,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Draw rows of FILE at random, into a sheet on which a colleague labels them for DECISION.

    The sheet shows no answer of the model, and no label that FILE has.
    """
    from logitgate.manifest import load_decision
    from logitgate.traffic.draws import draw, rows_needed
    from logitgate.traffic.sheet import check_sheet_path, write_sheet

    decision = load_decision(manifests, name)
    check_sheet_path(out)
    wanted = rows or rows_needed(manifests, name, decision)
    drawn = draw(manifests, name, decision, file, reading.options(), wanted, note)
    files, count = write_sheet(manifests, out, drawn, decision, note), len(drawn.rows)
    if as_json:
        counts = {"rows": count, "wanted": wanted, "traffic": drawn.traffic}
        print(json.dumps(counts | {"files": list(map(str, files))}))
        return
    print(f"{out} has {count:,} of the export's {drawn.traffic:,} rows, in a random order.")
    if count < wanted:
        print(f"That is all that it has to label. A larger export would give {wanted:,}.")
    for guide in files[1:]:
        print(f"{guide} explains the options, so pass it on too.")
    if decision.cases:
        print("To test the answers that were served, give it to logitgate audit before learn.")
    print("\nNext: Have someone fill in its labels from the top, as far as they get, and run:")
    print(f"  {command_line(manifests, 'learn', name, out)}")
