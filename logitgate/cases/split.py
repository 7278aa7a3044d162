"""Says which cases fit or teach, and which are held out to test the result.

Only a state's hash decides, so adding rows, reordering them or changing the model moves no case.
"""


def holds_out(state_hash: str, *, learned: bool) -> bool:
    """A prompted decision holds out two thirds. A learned one holds out half of those."""
    third = int(state_hash, 16) % 3
    return third == 1 if learned else third != 0
