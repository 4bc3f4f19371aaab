"""What the tests of stacks share."""

import contextlib
import os
import signal
from pathlib import Path

from jobs import cli_json, script, wait_until


def line_of(function, mark):
    """The number of the line that ends with that comment, in the function's program."""
    lines = Path(script(function)[1]).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))


def is_at(thread, function, mark):
    place = (script(function)[1], line_of(function, mark))
    return any((frame["file"], frame["line"]) == place for frame in thread["frames"])


def blocked_at(function, mark, *options, count=1):
    """The threads that are blocked below that line, once there are that many."""

    def find():
        threads = cli_json("stacks", *options, status=None)
        return [t for t in threads if t["state"] == "blocked" and is_at(t, function, mark)]

    # Twice, since a thread may block for a moment on its way there.
    return wait_until(lambda: len(found := find()) == count and found == find() and found)


def thread_files(pid, name):
    """That file in /proc of each of its threads, by tid."""
    texts = {}
    for tid in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            texts[int(tid)] = Path(f"/proc/{pid}/task/{tid}/{name}").read_text()
    return texts


def states_of(pid):
    """The kernel's letters for its threads."""
    return {text.rpartition(") ")[2][:1] for text in thread_files(pid, "stat").values()}


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: ") T" in Path(f"/proc/{pid}/stat").read_text())


def family(method="fork", holds_gil=False):
    """A rank and its worker, which wait until the standard input ends."""
    import ctypes
    import multiprocessing

    libc = (ctypes.PyDLL if holds_gil else ctypes.CDLL)(None)
    libc.prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # Yama then lets any process trace it
    if method is None:
        while True:
            libc.pause()  # works
    context = multiprocessing.get_context(method)
    context.Process(target=family, args=(None, holds_gil), daemon=True).start()  # starts
    libc.read(0, ctypes.create_string_buffer(1), 1)  # reads
