"""A capture of this process, between two calls."""

from __future__ import annotations

import contextlib
import os
import sys
import threading

from sidetrace._capture import Capture, CaptureError, record
from sidetrace.xla import _layout
from sidetrace.xla._log import warn

_lock = threading.Lock()
_running: list[tuple[contextlib.ExitStack, Capture]] = []  # at most one


def _forget_in_child() -> None:
    global _lock
    _lock = threading.Lock()
    _running.clear()


os.register_at_fork(after_in_child=_forget_in_child)


def _start_backend() -> None:
    """XLA's profiler sees only the devices that are there when it starts."""
    if torch_xla := sys.modules.get("torch_xla"):
        torch_xla.device()


def start_trace(log_dir: str | os.PathLike[str]) -> None:
    """Record this process until `stop_trace`. Raises RuntimeError if that cannot begin."""
    stem = _layout.file_stem(os.uname().nodename)
    if rank := os.environ.get("RANK") or os.environ.get("SLURM_PROCID"):
        stem += _layout.file_stem(f".rank{rank}")
    with _lock:
        if _running:
            raise RuntimeError(
                "a trace has been started already. Only one profile may be run at a time."
            )
        run = _layout.new_run(_layout.profile_directory(log_dir), [stem])
        _start_backend()
        block = contextlib.ExitStack()
        output = os.path.join(run, stem + _layout.ENDING)
        _running.append((block, block.enter_context(record(output=output))))


def stop_trace() -> None:
    """End the trace and wait for its file. Raises RuntimeError if there is none."""
    with _lock:
        if not _running:
            raise RuntimeError("No profile started: no trace is under way")
        block, capture = _running.pop()
    block.close()
    if (report := capture.wait()).output is None:
        raise CaptureError(report)
    if report.reason:
        warn(str(CaptureError(report)))
