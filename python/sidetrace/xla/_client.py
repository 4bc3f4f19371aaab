"""Captures of servers, with torch_xla's rounds of attempts."""

from __future__ import annotations

import _thread
import atexit
import operator
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from sidetrace import _exit
from sidetrace._xla import messages
from sidetrace.xla import _layout
from sidetrace.xla._call import Call, CallError, split_address
from sidetrace.xla._log import warn

_YEAR_S = 366 * 86400

_unfinished: dict[_Trace, Future[list[str]]] = {}


def _in_background(function: Callable[[], list[str]]) -> Future[list[str]]:
    """The thread is a bare one: starting a threading.Thread waits until that has had the GIL."""
    future: Future[list[str]] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    _thread.start_new_thread(run, ())
    return future


def _checked(name: str, value: int, least: int, most: int) -> int:
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name}: must be from {least} to {most}, but is {value}")
    return operator.index(value)


class _Trace:
    def __init__(
        self,
        service_addr: str,
        logdir: str | os.PathLike[str],
        duration_ms: int,
        num_tracing_attempts: int,
        host_tracer_level: int,
        device_tracer_level: int,
        delay_ms: int,
        timeout_s: float,
        interval_s: float,
    ) -> None:
        self._addresses = list(dict.fromkeys(each.strip() for each in service_addr.split(",")))
        for address in self._addresses:
            split_address(address)
        self._directory = _layout.profile_directory(logdir)
        self._request = messages.Request(
            _checked("duration_ms", duration_ms, 1, 1000 * _YEAR_S),
            _checked("host_tracer_level", host_tracer_level, 0, 3),
            _checked("device_tracer_level", device_tracer_level, 0, 1),
        )
        if host_tracer_level == device_tracer_level == 0:
            raise ValueError("host_tracer_level and device_tracer_level: both are 0")
        if not (0 <= timeout_s <= _YEAR_S and 0.001 <= interval_s <= _YEAR_S):
            raise ValueError("timeout_s must be from 0 to a year, and interval_s from 0.001")
        self._delay_ns = 10**6 * _checked("delay_ms", delay_ms, 0, 1000 * _YEAR_S)
        self._attempts = _checked("num_tracing_attempts", num_tracing_attempts, 1, 2**31 - 1)
        self._rounds = int(timeout_s / interval_s) + 1
        self._interval_s = interval_s
        self._calls: list[Call] = []
        self.is_last_attempt = threading.Event()

    def _attempt(self) -> tuple[list[str], dict[str, CallError]]:
        run = _layout.new_run(self._directory, list(map(_layout.file_stem, self._addresses)))
        start_ns = time.time_ns() + self._delay_ns if self._delay_ns else 0
        request = self._request._replace(start_ns=start_ns)
        self._calls = [Call(address, run, request) for address in self._addresses]
        answers = [_in_background(call.make) for call in self._calls]
        paths, errors = [], {}
        for address, answer in zip(self._addresses, answers, strict=True):
            try:
                paths += answer.result()
            except CallError as error:
                errors[address] = error
        return paths, errors

    def run(self) -> list[str]:
        for left in reversed(range(self._rounds * self._attempts)):
            paths, errors = self._attempt()
            if paths or left == 0 or not any(error.may_pass for error in errors.values()):
                break
            if self.is_last_attempt.wait(0 if left % self._attempts else self._interval_s):
                break
        lines = [f"{address}: {error}" for address, error in errors.items()]
        if not paths:
            raise RuntimeError("\n".join(lines))
        for line in lines:
            warn(line)
        return paths

    def abandon(self) -> None:
        self.is_last_attempt.set()
        for call in self._calls:
            call.abandon()


def trace(
    service_addr: str,
    logdir: str | os.PathLike[str],
    duration_ms: int = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: int = 0,
    timeout_s: float = 120,
    interval_s: float = 5,
) -> list[str]:
    """Capture the servers at these addresses, XLA's or sidetrace's, and return the files' paths.

    Raises RuntimeError, with each host and its cause, if none gave a trace in any attempt.
    """
    levels = (host_tracer_level, device_tracer_level)
    options = (duration_ms, num_tracing_attempts, *levels, delay_ms, timeout_s, interval_s)
    started = _Trace(service_addr, logdir, *options)
    try:
        return started.run()
    finally:
        started.abandon()  # after Ctrl-C


def trace_detached(
    service_addr: str,
    logdir: str | os.PathLike[str],
    duration_ms: int = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: int = 0,
    timeout_s: float = 120,
    interval_s: float = 5,
) -> Future[list[str]]:
    """Return at once a Future of what `trace` would return or raise."""
    levels = (host_tracer_level, device_tracer_level)
    options = (duration_ms, num_tracing_attempts, *levels, delay_ms, timeout_s, interval_s)
    started = _Trace(service_addr, logdir, *options)

    def run() -> list[str]:
        try:
            return started.run()
        except Exception as error:  # a script for torch_xla does not look at the Future
            for line in str(error).splitlines():
                warn(line)
            raise

    future = _unfinished[started] = _in_background(run)
    future.add_done_callback(lambda _: _unfinished.pop(started, None))
    return future


def _finish_at_exit() -> None:
    """Sees the attempts under way through."""
    waiting = _unfinished.copy()
    for started in waiting:
        started.is_last_attempt.set()
    if waiting:
        _exit.finish()  # or a capture of this very process would run to its end
        wait(waiting.values())


atexit.register(_finish_at_exit)
os.register_at_fork(after_in_child=_unfinished.clear)
