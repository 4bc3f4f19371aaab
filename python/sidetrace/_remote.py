"""Captures of other processes over TCP, with torch_xla's arguments."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
from collections.abc import Iterable
from concurrent import futures
from typing import TYPE_CHECKING

from sidetrace import _exit, _native
from sidetrace._capture import CaptureError
from sidetrace._process import Path
from sidetrace._report import Report, parse_report
from sidetrace._request import Request, encode

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SLICE_MS = 100  # a wait returns to Python this often, so that Ctrl-C works

_CALLBACK_SECONDS = 10

_unfinished: set[_Detached] = set()


def _reports_of(remote: _native.Remote, timeout_ms: int) -> list[Report]:
    while (texts := remote.wait(timeout_ms)) is None:
        pass
    reports = list(map(parse_report, texts))
    if not any(report.output for report in reports):
        raise CaptureError(reports[0], reports)
    return reports


class _Detached(futures.Future[list[Report]]):
    """Its thread is a bare one: starting a threading.Thread waits until that has had the GIL."""

    def __init__(self, remote: _native.Remote) -> None:
        super().__init__()
        self.remote = remote
        self._is_seen = False
        self.set_running_or_notify_cancel()
        _unfinished.add(self)
        _thread.start_new_thread(self._follow, ())

    def _follow(self) -> None:
        try:
            self.set_result(_reports_of(self.remote, -1))
        except Exception as error:
            self.set_exception(error.with_traceback(None))
        _unfinished.discard(self)

    def result(self, timeout: float | None = None) -> list[Report]:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._is_seen = True
        return error

    def __del__(self) -> None:
        if self._is_seen or not self.done() or not sys.stderr:
            return
        error = super().exception()
        reports = [] if error else super().result()
        for problem in (
            [error] if error else [CaptureError(each) for each in reports if each.reason]
        ):
            print(f"sidetrace: {str(problem)!r}", file=sys.stderr)


def _finish_at_exit() -> None:
    """Sees the attempts under way through, while their callbacks can still run."""
    if waiting := list(_unfinished):
        _exit.finish()
        futures.wait(waiting, timeout=_CALLBACK_SECONDS)


atexit.register(_finish_at_exit)
os.register_at_fork(after_in_child=_unfinished.clear)


def _start(
    service_addr: str | Iterable[str],
    logdir: Path,
    options: tuple[int, int, int, int, int, float, float],
    ranks: str | Iterable[int] | None,
    token_file: Path | None,
    request: Request,
) -> _native.Remote:
    return _native.start_trace(
        service_addr if isinstance(service_addr, str) else ",".join(service_addr),
        os.fsencode(logdir),
        options,
        encode(request),
        ranks if ranks is None or isinstance(ranks, str) else ",".join(map(str, ranks)),
        None if token_file is None else os.fsencode(token_file),
    )


def trace(
    service_addr: str | Iterable[str],
    logdir: Path,
    duration_ms: int = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: int = 0,
    timeout_s: float = 120,
    interval_s: float = 5,
    *,
    ranks: str | Iterable[int] | None = None,
    token_file: Path | None = None,
    **request: Unpack[Request],
) -> list[Report]:
    """Capture every rank behind these addresses into a directory, and return a report for each.

    Raises CaptureError, a RuntimeError, if no rank gave a trace in any attempt.
    """
    levels = (host_tracer_level, device_tracer_level)
    options = (duration_ms, num_tracing_attempts, *levels, delay_ms, timeout_s, interval_s)
    remote = _start(service_addr, logdir, options, ranks, token_file, request)
    try:
        return _reports_of(remote, _SLICE_MS)
    finally:
        remote.stop()


def trace_detached(
    service_addr: str | Iterable[str],
    logdir: Path,
    duration_ms: int = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: int = 0,
    timeout_s: float = 120,
    interval_s: float = 5,
    *,
    ranks: str | Iterable[int] | None = None,
    token_file: Path | None = None,
    **request: Unpack[Request],
) -> futures.Future[list[Report]]:
    """Return at once a Future of what `trace` would return or raise."""
    levels = (host_tracer_level, device_tracer_level)
    options = (duration_ms, num_tracing_attempts, *levels, delay_ms, timeout_s, interval_s)
    return _Detached(_start(service_addr, logdir, options, ranks, token_file, request))
