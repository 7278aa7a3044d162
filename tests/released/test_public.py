from tests.released import public


def test_the_public_interface_is_that_of_the_snapshot():
    """After an addition, run `python -m tests.released.public`. Nothing may be taken away."""
    assert public.describe().splitlines() == public.SNAPSHOT.read_text().splitlines()
