"""Has child processes, forked or spawned, record whenever their parent does."""

import os
import sys

from sidetrace import _native
from sidetrace._exit import finish_with_worker

_VARIABLE = "SIDETRACE_PARENT"


def _link(starts_thread: bool) -> None:
    if place := _native.link_processes(starts_thread):
        os.environ[_VARIABLE] = place  # for those who pass on a copy of os.environ


def follow_parent() -> None:
    _link(True)


def _begin_worker(_: object) -> None:
    follow_parent()
    finish_with_worker(again=True)


def _await_worker() -> None:
    # multiprocessing may go on to clear a worker's finalizers, and then runs these.
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(_native, _begin_worker)


def _after_fork() -> None:
    """A bare fork gets a thread only at its first event, unless PyTorch may have some to give."""
    caller = sys._getframe().f_back
    if caller and caller.f_code.co_name == "_execute_child":  # subprocess is about to exec
        return
    _link("torch" in sys.modules)
    finish_with_worker()  # the child of a worker ends as that does
    _await_worker()


def link() -> None:
    follow_parent()
    _await_worker()
    os.register_at_fork(after_in_child=_after_fork)
