"""An earlier import path gives the very thing that replaced it."""

import pickle
import pkgutil
import subprocess
import sys

import pytest

from logitgate._compat import MOVED
from logitgate.evidence.verdict import Conclusion
from tests.support.processes import ROOT


def test_each_line_of_the_table_leads_to_the_same_object():
    assert len(MOVED) > 200
    for earlier, current in MOVED.items():
        assert pkgutil.resolve_name(earlier) is pkgutil.resolve_name(current), earlier
        assert current not in MOVED, f"{current} has moved too, so the table should say where to"


@pytest.mark.parametrize(
    "program",
    [
        "import logitgate.batch.job as a, logitgate.bulk.batch.job as b; assert a is b",
        "import logitgate.batch.places; logitgate.batch.places.Place.parse('s3://abc/d')",
        "from logitgate import names; assert names.__name__ == names.__spec__.name",
        "import logitgate.client; logitgate.transports.Reply",
        "import logitgate; from concurrent.futures import ThreadPoolExecutor as Pool; "
        "list(Pool(4).map(exec, ['from logitgate.transports import Reply'] * 4, [{}] * 4))",
        "from logitgate.evidence.runs import *; Header, RunHeader",
    ],
)
def test_an_earlier_path_works_as_a_programs_first_import(program):
    subprocess.run([sys.executable, "-W", "error", "-c", program], cwd=ROOT, check=True)


def test_a_pickle_with_an_earlier_name_loads():
    assert pickle.loads(b"clogitgate.evidence.verdict\nVerdict\n(Vpass\ntR.") is Conclusion.PASS


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ImportError, match="cannot import name 'Absent'"):
        from logitgate.evidence.runs import Absent  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import logitgate.batch.absent  # noqa: F401
