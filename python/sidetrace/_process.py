"""What holds for the whole process: toggles, callbacks, the server and plug-ins."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import overload

from sidetrace import _native
from sidetrace._exit import finish_with_worker
from sidetrace._report import Report, parse_report
from sidetrace._request import Activities, activity_list

Path = str | os.PathLike[str]


def c_string(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def toggle(on: bool, activities: Activities = "all") -> None:
    """Switch activities for all threads, from the next operation until the next capture."""
    if not isinstance(on, int):
        raise ValueError(f"on: expected True or False, not {on!r}")
    _native.toggle(_native.parse_activities(activity_list(activities)), bool(on))


@contextlib.contextmanager
def paused(*activities: Activities) -> Iterator[None]:
    """Leave activities, by default all, out of any capture while the block runs. Pauses nest."""
    mask = _native.parse_activities(",".join(map(activity_list, activities or ["all"])))
    _native.pause(mask, True)
    try:
        yield
    finally:
        _native.pause(mask, False)


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"expected a function or None, not {callback!r}")


def on_stage(callback: Callable[[str, Report], object] | None) -> None:
    """Have a background thread call `callback(stage, report)` as any capture enters a stage.

    Every request ends with a call for "done". None removes the callback.
    """
    _check_callback(callback)
    if callback is None:
        _native.on_stage(None)
    else:
        _native.on_stage(lambda stage, report: callback(stage, parse_report(report)))


def on_log(callback: Callable[[str, str], object] | None) -> None:
    """Have a background thread call `callback(level, line)` in place of writing to standard error.

    The level is "info", "warning" or "error". None removes the callback.
    """
    _check_callback(callback)
    _native.on_log(callback)


@overload
def start_server(port: None = None) -> None: ...
@overload
def start_server(port: int, address: str = ..., *, token_file: Path | None = None) -> int: ...
def start_server(
    port: int | None = None, address: str = "127.0.0.1", *, token_file: Path | None = None
) -> int | None:
    """Let the `sidetrace` command reach this process, as `sidetrace run` does. Raises OSError.

    With a port, callers that have the token also reach every rank on this node over TCP. Every rank
    may call this. Returns the port, which the system chooses for 0.
    """
    finish_with_worker()
    if port is None:
        _native.start_server()
        return None
    place = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
    return _native.listen(place, None if token_file is None else os.fsencode(token_file))


def load_plugin(path: Path) -> None:
    """Add the source in a shared object to all later captures. Raises OSError with the cause."""
    _native.load_plugin(os.fsencode(path))
