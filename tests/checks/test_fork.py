"""A fork while another thread makes a check's first call, which imports a library."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys, threading, time
from rubricgate import checks

check, text = checks.no_pii(), sys.argv[1]
importing = threading.Event()

class SlowImport:
    def find_spec(self, name, path, target=None):
        if name.startswith(sys.argv[2]) and not importing.is_set():
            importing.set()
            time.sleep(0.2)

sys.meta_path.insert(0, SlowImport())
threading.Thread(target=check, args=(text, {})).start()
assert importing.wait(30)
if (child := os.fork()) == 0:
    signal.alarm(20)
    os._exit(bool(check(text, {})))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    ("text", "module"),
    [("+44 20 7946 0958", "phonenumbers.data.region_"), ("4111 1111 1111 1111", "stdnum.")],
)
def test_the_child_can_use_no_pii(text, module):
    subprocess.run([sys.executable, "-W", "ignore", "-c", SCRIPT, text, module], check=True)
