"""A job's handle on the fakes of AMD's libraries, which are in the directory $FAKE_ROCM."""

import ctypes
import os
import time

NO_WORK, KERNEL, TO_DEVICE, TO_HOST, ON_DEVICE, FILL = range(6)
NO_CORRELATION = -(2**63)
NUMBERS = (
    "kind device queue bytes blocks threads shared_memory start_ns duration_ns is_untimed fails"
    " correlation_shift"
)


class Work(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_char_p),
        ("kernel", ctypes.c_char_p),
        *((name, ctypes.c_int64) for name in NUMBERS.split()),
        ("private", ctypes.c_uint64 * 6),
    )


def work(kernel=None, function="hipLaunchKernel", **fields):
    usual = {"kind": KERNEL, "queue": 1, "blocks": 4, "threads": 64, "duration_ns": 100}
    return Work(function.encode(), kernel and kernel.encode(), **usual | fields)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.001)


class Rocm:
    """Loads what `import torch` would. Its attributes are the libraries' fake_* functions."""

    def __init__(self, *names, initialise=True):
        names = names or os.environ["FAKE_ROCM_API"].split()
        self.libraries = [
            ctypes.CDLL(f"{os.environ['FAKE_ROCM']}/lib{name}.so") for name in ("amdhip64", *names)
        ]
        if initialise:
            self.initialise()

    def __getattr__(self, name):
        name = f"fake_{name}"
        return next(getattr(each, name) for each in self.libraries if hasattr(each, name))

    def submit(self, *works):
        """Returns the call's correlation."""
        array = (Work * len(works))(*works)
        self.call(array, len(works))
        return array[0].private[0]

    def launch(self, *arguments, **fields):
        self.submit(work(*arguments, **fields))

    def finish(self):
        """As a job does that synchronises."""
        self.hold(False)
        self.add_markers()
        wait_until(lambda: self.unfinished() == 0)
