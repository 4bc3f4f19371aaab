"""Ends captures while the interpreter and PyTorch are whole, and tells a crash from an exit."""

import os
import sys

from sidetrace import _native

_finishing_pid: int | None = None
_is_forked = False
_handled_at_fork: BaseException | None = None


def _describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__


def _uncaught() -> BaseException | None:
    """pytest, consoles and debuggers also set `last_value`, for errors that they have handled."""
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None or hasattr(sys, "ps1"):
        return None
    frame = traceback.tb_frame
    if frame.f_back or frame.f_globals.get("__name__") not in ("__main__", "runpy"):
        return None
    if frame.f_lasti != traceback.tb_lasti:  # it went on, perhaps only through a `finally`
        from opcode import opname

        if opname[frame.f_code.co_code[frame.f_lasti]] not in ("RERAISE", "RAISE_VARARGS"):
            return None
    return getattr(sys, "last_value", None)


def finish() -> None:
    """An uncaught exception is still at hand at exit, so no hook need be replaced."""
    in_flight = sys.exc_info()[1]  # in a worker's finalizers
    error = _uncaught() if in_flight is None or in_flight is _handled_at_fork else in_flight
    if error is not None and not isinstance(error, SystemExit):
        message = f"Uncaught {_describe(error)}".replace("\0", "\\0")
        _native.crashed(message.encode(errors="backslashreplace"))
    _native.finish()


def finish_with_worker(*, again: bool = False) -> None:
    """A process that `multiprocessing` forked ends with its own finalizers, not with atexit."""
    global _finishing_pid
    util = sys.modules.get("multiprocessing.util")
    is_worker = util and (again or _finishing_pid != os.getpid()) and util.process.parent_process()
    if not util or not is_worker:
        return
    if _is_forked or sys.modules["multiprocessing"].get_start_method(True) != "spawn":
        _finishing_pid = os.getpid()
        util.Finalize(None, finish, exitpriority=-1000)


def _note_fork() -> None:
    global _is_forked, _handled_at_fork
    _is_forked = True
    _handled_at_fork = sys.exc_info()[1]


def attach() -> None:
    import atexit

    atexit.register(finish)
    os.register_at_fork(after_in_child=_note_fork)
    finish_with_worker()  # in case it is one already
