"""Lets the library sample this interpreter's stacks, and tells it the names of the threads."""

import os
import sys

from sidetrace import _native
from sidetrace._hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from threading import Thread
    from typing import Any


def _name_first_thread() -> None:
    _native.name_thread(os.getpid(), b"MainThread")


def _tell_name(thread: "Thread") -> None:
    tid, name = getattr(thread, "_native_id", None), getattr(thread, "_name", None)
    if isinstance(tid, int) and isinstance(name, str):
        _native.name_thread(tid, name.encode(errors="backslashreplace"))


def _follow_names(threading: "Any") -> None:
    set_native_id = threading.Thread._set_native_id  # each thread calls it as it starts

    def set_and_tell(thread: "Thread", *args: "Any", **kwargs: "Any") -> "Any":
        result = set_native_id(thread, *args, **kwargs)
        _tell_name(thread)
        return result

    for thread in threading.enumerate():
        _tell_name(thread)
    threading.Thread._set_native_id = set_and_tell


def attach() -> None:
    caller = sys._getframe(1)
    version, outer = sys.version.split()[0], (caller.f_code.co_name, caller.f_lineno)
    _native.add_sampler(version, ("attach", sys._getframe().f_lineno), outer)
    _name_first_thread()
    os.register_at_fork(after_in_child=_name_first_thread)
    when_imported("threading", "Naming threads", _follow_names)
