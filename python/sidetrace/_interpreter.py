"""Attaches to the interpreter: its calls and its garbage collections."""

import os
import sys
from _thread import get_ident

from sidetrace import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_first_thread = get_ident()


def _directories() -> tuple[bytes, ...]:
    """What torch.profiler leaves out of file names, with each directory before its parents."""
    directories = {os.path.abspath(entry) for entry in sys.path if isinstance(entry, str) and entry}
    if torch_file := getattr(sys.modules.get("torch"), "__file__", None):
        directories.add(os.path.dirname(os.path.dirname(torch_file)))
    return tuple(
        sorted((os.fsencode(directory + os.sep) for directory in directories), reverse=True)
    )


def _thread_names() -> dict[int | None, str]:
    if list_threads := getattr(sys.modules.get("threading"), "enumerate", None):
        return {thread.ident: f"{thread.native_id} ({thread.name})" for thread in list_threads()}
    return {_first_thread: f"{os.getpid()} (MainThread)"}


def _waiting(recorded: set[int]) -> "list[tuple[bytes, list[FrameType]]]":
    """A title and the frames, from the inside out, of each thread that recorded no call."""
    names = _thread_names()
    innermost = sys._current_frames()
    del innermost[get_ident()]
    waiting = []
    for identifier in innermost.keys() - recorded:
        frames = [innermost[identifier]]
        while caller := frames[-1].f_back:
            frames.append(caller)
        name = names.get(identifier, f"{identifier:#x}")
        waiting.append((f"thread {name} waiting".encode(errors="backslashreplace"), frames))
    return waiting


def attach() -> None:
    import gc

    _native.add_stacks(_directories, _waiting)
    os.register_at_fork(after_in_child=_native.unhook_child)
    gc.callbacks.append(_native.note_collection)
