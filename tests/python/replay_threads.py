"""Plays actions in one order, each on its own thread and at its own time.

The job must preload faults.c, which lets a thread set its clock, with SIDETRACE_CLOCK=monotonic.
"""

import ctypes
import itertools
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

_threads = defaultdict(lambda: ThreadPoolExecutor(1))


def play(actions):
    """Each is (thread, time_ns, function). A time of 0 is the real one."""
    set_clock = ctypes.CDLL(None).set_thread_clock
    set_clock.argtypes = [ctypes.c_int64]

    def run(in_a_row):
        for _, time_ns, function in in_a_row:
            set_clock(time_ns)
            function()
        set_clock(0)

    for thread, in_a_row in itertools.groupby(actions, lambda action: action[0]):
        _threads[thread].submit(run, list(in_a_row)).result()
