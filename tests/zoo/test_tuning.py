import platform

import pytest

from tests.helpers import ROOT, run_python

pytestmark = pytest.mark.one_backend


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="about x86 processors")
@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("", "1"),
        ("os.environ[name] = '0'", "0"),
        ("os.environ['KERAS_BACKEND'] = 'jax'", "None"),
        ("sys.modules['tensorflow'] = os", "None"),
    ],
)
def test_onednn_is_asked_for_in_time_or_not_at_all(before, expected):
    printed = run_python(f"""
import os, runpy, sys
name = "TF_ENABLE_ONEDNN_OPTS"
os.environ.pop(name, None)
{before}
runpy.run_path({str(ROOT / "zoo/tuning.py")!r})
print(os.environ.get(name))
""")
    assert printed.split() == [expected]


def test_the_zoo_tunes_before_it_imports_keras():
    printed = run_python("""
import sys
class Watcher:
    def find_spec(self, name, *_):
        if name == "keras":
            print("zoo.tuning" in sys.modules)
            sys.exit()
sys.meta_path.insert(0, Watcher())
import zoo
""")
    assert printed.split() == ["True"]
