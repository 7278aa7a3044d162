"""The errors that fetching a model or building an image can raise."""


class BuildError(Exception):
    """A model or an image could not be made. The message gives the cause, and then the fix."""

    code = "build_failed"

    def __init__(self, cause: str = "", fix: str | None = None) -> None:
        super().__init__(f"{cause}; {fix}" if fix else cause)
        self.cause, self.fix = cause, fix


class TransferInterruptedError(BuildError):
    """A download failed in a way that another attempt may get past."""

    code = "transfer_interrupted"
