"""Commands that measure decisions on labelled cases."""

from collections.abc import Callable

from logitgate.cli.evidence import audit, certify, compare, evaluate, new

COMMANDS: tuple[Callable[..., None], ...] = (
    new.new,
    evaluate.eval,
    certify.certify,
    compare.compare,
    audit.audit,
)
