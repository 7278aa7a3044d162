"""The `logitgate` command. A command imports what it needs when it runs, so that help is quick."""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from logitgate.cli import (
    audit,
    batch,
    bench,
    certify,
    chat,
    ci,
    compare,
    decide,
    doctor,
    evaluate,
    fetch,
    gate,
    init,
    learn,
    locked_down,
    new,
    pin,
    promote,
    rollback,
    sample,
    serve,
    share,
    smoke,
    status,
    validate,
    wake,
)
from logitgate.cli.help import ByTask, Command
from logitgate.cli.options import with_groups
from logitgate.errors import FileError, LogitgateError

app = typer.Typer(
    cls=ByTask,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    init.init,
    init.upgrade,
    validate.validate,
    pin.pin,
    locked_down.mirror,
    locked_down.image_context,
    fetch.fetch,
    serve.serve,
    decide.decide,
    batch.batch,
    chat.chat,
    bench.bench,
    new.new,
    evaluate.eval,
    certify.certify,
    share.share,
    compare.compare,
    audit.audit,
    sample.sample,
    learn.learn,
    gate.gate,
    promote.promote,
    rollback.rollback,
    rollback.history,
    ci.workflows,
    ci.diff,
    doctor.doctor,
    smoke.smoke,
    wake.wake,
    status.status,
)
for command in _COMMANDS:
    app.command(cls=Command)(with_groups(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("logitgate"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Small open decision models in your own AWS account, from one pinned manifest.

    Exit status: 0 fine, 1 a check or an operation failed, 2 bad input, 3 inconclusive.
    """


def main() -> None:
    # Skip Python's garbage collection at exit, which takes a tenth of a short command's time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's encoding may lack some characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="logitgate")
    except OSError as error:
        from logitgate.files.writing import explain

        print(f"error: {explain(error)}", file=sys.stderr)
        sys.exit(1)
    except LogitgateError as error:
        print(error if isinstance(error, FileError) else f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
