"""How fetching and building fail."""


class BuildError(Exception):
    """A model or an image could not be made. The message names the cause and the fix."""


class TransferInterruptedError(BuildError):
    """A download failed in a way that another attempt may get past."""
