"""What the tests of samples share. None needs PyTorch, and none depends on the machine's speed."""

import contextlib
import sys
import sysconfig
import threading
import time

import pytest

import sidetrace
from jobs import wait_until
from sampled import stretches
from traces import load

IS_KNOWN = sys.version_info < (3, 15)
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
known = pytest.mark.skipif(not IS_KNOWN, reason="this Python's stacks cannot be read")
with_gil = pytest.mark.skipif(IS_FREE_THREADED, reason="this Python has no GIL")


def trace_of(function, output="t.json", **request):
    with sidetrace.record(output=output, **request) as capture:
        function()
    assert capture.wait().outcome == "complete"
    return load(output) if output.endswith(".json") else None


def nap():
    time.sleep(0.05)


def sampled_until(is_wanted, function=nap):
    """Captures again and again, and gives the first stretch that is wanted."""
    return wait_until(lambda: next(filter(is_wanted, stretches(trace_of(function).samples)), None))


def spin(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


@contextlib.contextmanager
def running(function, release, **options):
    thread = threading.Thread(target=function, daemon=True, **options)
    thread.start()
    try:
        yield thread
    finally:
        release()
        thread.join()


def recursion(wait, depth=200):
    return recursion(wait, depth - 1) if depth else wait()
