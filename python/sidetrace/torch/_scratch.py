"""A private directory for journals, which lasts as long as the process."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import itertools
import os
import shutil
import sys
import tempfile

from sidetrace import Capture, _exit

_numbers = itertools.count()


def _remove_at_exit(directory: str, pid: int) -> None:
    if pid == os.getpid():
        _exit.finish()  # or a capture would still be writing there
        shutil.rmtree(directory, ignore_errors=True)


@functools.cache
def _directory_of(pid: int) -> str:
    directory = tempfile.mkdtemp(prefix="sidetrace-")
    atexit.register(_remove_at_exit, directory, pid)
    util = sys.modules.get("multiprocessing.util")
    if util and util.process.parent_process():  # a forked worker ends without atexit
        util.Finalize(None, _remove_at_exit, (directory, pid), exitpriority=-1001)
    return directory


def new_journal() -> str:
    """A path in a directory of its own, which the capture makes."""
    return os.path.join(_directory_of(os.getpid()), str(next(_numbers)), "trace.sidetrace")


def discard(capture: Capture, journal: str, pid: int) -> None:
    """Returns at once, since removing a large file takes a while."""

    def remove() -> None:
        capture.wait()
        shutil.rmtree(os.path.dirname(journal), ignore_errors=True)

    if pid == os.getpid():
        capture.stop()
        with contextlib.suppress(RuntimeError):  # without a thread, it goes at exit
            _thread.start_new_thread(remove, ())
