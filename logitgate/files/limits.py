"""The limits on a file that is held in memory, which a small packed file can exceed too."""

from logitgate.errors import InputError

MAX_FILE_BYTES = 256 << 20
MAX_FILE_ROWS = 500_000
MAX_COLUMNS = 16_384
MAX_CELLS = 20_000_000
MAX_JSON_VALUES = 8_000_000
SHEET_ROWS = 1 << 20
"""The rows of a spreadsheet, which may save all of them although they are blank."""
SAMPLE = "take a random sample"


def check_bytes(name: str, size: int, fix: str = SAMPLE) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name} holds over {MAX_FILE_BYTES >> 20} MiB", fix)


def check_shape(name: str, rows: int, columns: int = 1) -> None:
    narrow = "remove the columns that are not needed"
    if rows > MAX_FILE_ROWS:
        raise InputError(f"{name} has over {MAX_FILE_ROWS:,} rows", SAMPLE)
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has over {MAX_COLUMNS:,} columns", narrow)
    if rows * columns > MAX_CELLS:
        raise InputError(f"{name} has over {MAX_CELLS:,} cells", f"{narrow}, or {SAMPLE}")


def check_json(name: str, text: str, fix: str) -> None:
    """Counts values without parsing them. An object takes the memory of three others."""
    if text.count(",") + text.count("[") + 3 * text.count("{") > MAX_JSON_VALUES:
        raise InputError(f"{name} has over {MAX_JSON_VALUES:,} JSON values", fix)
