"""Attaches to the interpreter: its calls and its garbage collections."""

from __future__ import annotations

import gc
import os
import sys
import threading
from types import FrameType

from sidetrace import _native


def _directories() -> tuple[bytes, ...]:
    """What torch.profiler leaves out of file names, with each directory before its parents."""
    directories = {os.path.abspath(entry) for entry in sys.path if isinstance(entry, str) and entry}
    if torch_file := getattr(sys.modules.get("torch"), "__file__", None):
        directories.add(os.path.dirname(os.path.dirname(torch_file)))
    return tuple(
        sorted((os.fsencode(directory + os.sep) for directory in directories), reverse=True)
    )


def _waiting(recorded: set[int]) -> list[tuple[bytes, list[FrameType]]]:
    """A title and the frames, from the inside out, of each thread that recorded no call."""
    threads = {thread.ident: thread for thread in threading.enumerate()}
    innermost = sys._current_frames()
    del innermost[threading.get_ident()]
    waiting = []
    for identifier in innermost.keys() - recorded:
        frames = [innermost[identifier]]
        while caller := frames[-1].f_back:
            frames.append(caller)
        thread = threads.get(identifier)
        name = f"{thread.native_id} ({thread.name})" if thread else f"{identifier:#x}"
        waiting.append((f"thread {name} waiting".encode(errors="backslashreplace"), frames))
    return waiting


def attach() -> None:
    _native.add_stacks(_directories, _waiting)
    os.register_at_fork(after_in_child=_native.unhook_child)
    gc.callbacks.append(_native.note_collection)
