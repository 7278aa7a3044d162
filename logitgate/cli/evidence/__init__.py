"""Commands that measure decisions on labelled cases."""

from collections.abc import Callable

from logitgate.cli.evidence import audit, certify, compare, evaluate, new, share

COMMANDS: tuple[Callable[..., None], ...] = (
    new.new,
    evaluate.eval,
    certify.certify,
    share.share,
    compare.compare,
    audit.audit,
)
