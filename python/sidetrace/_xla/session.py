"""Runs XLA's own profiler for a capture. The extension calls `start`, `check` and `stop`.

A process has one session at most, so ours gives way to the job's.
"""

from __future__ import annotations

import atexit
import contextlib
import errno
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sidetrace import _exit, _native

_SECOND = 10**9
_CHECK_EVERY_NS = 5 * _SECOND
_MIN_WORK_TIMEOUT_NS = 2 * _SECOND
_MIN_KNOWN_WORK_TIMEOUT_NS = 10 * _SECOND
_MAX_WORK_TIMEOUT_NS = 30 * _SECOND
_POLL_SECONDS = 0.005


class Levels(NamedTuple):
    host: int
    device: int


class Verdict(NamedTuple):
    code: int  # an errno; with 0 the rest is only a remark
    reason: str
    message: str


class Profile(Protocol):
    def keep_alive(self) -> None: ...
    def stop(self) -> tuple[bytes, Verdict | None]: ...


class Framework(Protocol):
    title: str  # with its version

    def is_live(self) -> bool: ...
    def is_profiling(self) -> bool: ...
    def start(self, levels: Levels, longest_ns: int) -> Profile: ...
    def watch_work(self) -> Callable[[], bool | None]:
        """A function that tells whether the work queued now has been done; None if it cannot."""


@dataclass
class _Capture:
    levels: Levels
    framework: Framework | None = None  # once a session has been tried
    profile: Profile | None = None
    began_ns: int = 0
    xspace: bytes = b""
    verdict: Verdict | None = None


_BUSY = Verdict(
    errno.EBUSY,
    "busy",
    "The job's own XLA profile was under way, and XLA allows one. Ask again when it has ended.",
)
_NOT_USED = Verdict(errno.ENODEV, "not_used", "The job has not started an XLA backend.")

_lock = threading.RLock()  # guards `_capture`, and is held while a session starts or stops
_capture: _Capture | None = None
_frameworks: list[Framework] = []
_limit_ns = 0


def add(framework: Framework) -> None:
    global _limit_ns
    _frameworks.append(framework)
    if len(_frameworks) == 1:
        _limit_ns = _native.add_xla(sys.modules[__name__])
        os.register_at_fork(after_in_child=_forget_parent)
    _native.note_instrumented()


def _forget_parent() -> None:
    """XLA's threads are gone, so its backend and its session are left untouched for good."""
    global _lock, _capture
    if _capture:
        _abandoned.append(_capture)
    _lock, _capture = threading.RLock(), None
    _frameworks[:] = [each for each in _frameworks if not _is_live(each)]


_abandoned: list[_Capture] = []


def _is_live(framework: Framework) -> bool:
    try:
        return framework.is_live()
    except Exception:
        return True  # starting it then says what is wrong


def _describe(framework: Framework, error: Exception) -> Verdict:
    if "ALREADY_EXISTS" in str(error):
        return _BUSY
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
    if isinstance(error, AttributeError | TypeError | ImportError | KeyError):
        message = f"The profiler of {framework.title} is not one that sidetrace knows ({cause})."
        return Verdict(errno.ENOTSUP, "unsupported", message)
    return Verdict(errno.EIO, "failed", f"The profiler of {framework.title} failed ({cause}).")


def _judge(capture: _Capture, verdict: Verdict | None) -> None:
    """The first loss stands, and any loss comes before a remark."""
    if verdict and not (capture.verdict and (capture.verdict.code or not verdict.code)):
        capture.verdict = verdict


def _begin(capture: _Capture, framework: Framework) -> None:
    capture.framework = framework
    atexit.unregister(_end_at_exit)
    atexit.register(_end_at_exit)  # so that it runs before the framework's own
    try:
        if framework.is_profiling():
            _judge(capture, _BUSY)
            return
        capture.profile = framework.start(capture.levels, 2 * _limit_ns + _MAX_WORK_TIMEOUT_NS)
        capture.began_ns = time.monotonic_ns()
    except Exception as error:
        _judge(capture, _describe(framework, error))


def _end(capture: _Capture, verdict: Verdict | None = None) -> None:
    profile, capture.profile = capture.profile, None
    if not profile or not capture.framework:
        return
    try:
        capture.xspace, remark = profile.stop()
    except Exception as error:
        _judge(capture, _describe(capture.framework, error))
        return
    if verdict and remark:
        verdict = verdict._replace(message=f"{verdict.message} {remark.message}")
    _judge(capture, verdict or remark)


def _note_if_late(capture: _Capture) -> None:
    if _native.xla_window_opened_ns():
        message = "XLA's session began after the window had opened. Ask again."
        _judge(capture, Verdict(errno.EAGAIN, "late", message))


def start(host_level: int, device_level: int) -> None:
    global _capture
    with _lock:
        _capture = _Capture(Levels(host_level, device_level))
        if framework := next(filter(_is_live, _frameworks), None):
            _begin(_capture, framework)


def note_live(framework: Framework, *, has_run_work: bool = False) -> None:
    """On the job's thread, for a backend that starts during a capture."""
    if not _capture or _capture.framework:
        return
    with _lock:
        if _capture and not _capture.framework and framework in _frameworks:
            _begin(_capture, framework)
            if has_run_work:
                _note_if_late(_capture)


@contextlib.contextmanager
def giving_way() -> Iterator[None]:
    """On the job's thread, while it starts a session of its own."""
    with _lock:
        if _capture and _capture.profile:
            began = time.monotonic()
            _end(_capture)
            message = (
                "The job started an XLA profile of its own, and XLA allows one. The trace has "
                f"XLA's events until then. Stopping took the job {time.monotonic() - began:.3f} s."
            )
            _judge(_capture, Verdict(errno.EBUSY, "job_profiling", message))
        yield


def _end_at_exit() -> None:
    """The window ends here too, since later handlers' work would not be in the session."""
    capture = _capture
    if capture and capture.profile:
        verdict = _await_work(capture)
        with _lock:
            _end(capture, verdict)
        _exit.finish()


def check() -> int:
    """Keeps the session within its limit, and returns when to look again."""
    with _lock:
        if _capture and _capture.profile and _capture.framework:
            opened_ns = _native.xla_window_opened_ns()
            due_ns = (opened_ns or _capture.began_ns) + _limit_ns
            if time.monotonic_ns() < due_ns:
                with contextlib.suppress(OSError):  # its stop will tell
                    _capture.profile.keep_alive()
                return min(due_ns, time.monotonic_ns() + _CHECK_EVERY_NS)
            if opened_ns:
                message = (
                    f"XLA holds them in memory, so it recorded only the first "
                    f"{_limit_ns / _SECOND:g} s. Capture less, or raise SIDETRACE_XLA_LIMIT."
                )
                _end(_capture, Verdict(errno.ETIME, "limit", message))
            else:  # nothing in it is wanted yet
                _end(_capture)
                _capture.xspace = b""
                _begin(_capture, _capture.framework)
                _note_if_late(_capture)
    return time.monotonic_ns() + min(max(_limit_ns, _SECOND // 10), _CHECK_EVERY_NS)


def _await_work(capture: _Capture) -> Verdict | None:
    """XLA runs a step after the call that launched it has returned."""
    opened_ns, began_ns = _native.xla_window_opened_ns(), time.monotonic_ns()
    if not (capture.profile and capture.framework and opened_ns):
        return None
    timeout_ns = min(max(began_ns - opened_ns, _MIN_WORK_TIMEOUT_NS), _MAX_WORK_TIMEOUT_NS)
    try:
        is_done = capture.framework.watch_work()
        while capture.profile and not (state := is_done()):
            waited_ns = time.monotonic_ns() - began_ns
            if state is None and waited_ns > timeout_ns:
                return Verdict(0, "", "Whether XLA had done all of the window's work is not known.")
            if waited_ns > max(timeout_ns, _MIN_KNOWN_WORK_TIMEOUT_NS):
                message = (
                    f"XLA had not done the window's work {waited_ns / _SECOND:.0f} s after it. "
                    "The job may be stuck; otherwise capture more steps, which waits longer."
                )
                return Verdict(errno.ETIME, "unfinished", message)
            time.sleep(_POLL_SECONDS)
    except Exception as error:  # the events so far are still worth having
        return _describe(capture.framework, error)
    return None


def stop() -> tuple[bytes, int, bytes, bytes]:
    """The XSpace, if there is one, and the verdict."""
    global _capture
    capture = _capture
    assert capture
    verdict = _await_work(capture)
    with _lock:
        _capture = None
        _end(capture, verdict)
    code, reason, message = capture.verdict or ((0, "", "") if capture.framework else _NOT_USED)
    return capture.xspace, code, reason.encode(), message.encode(errors="backslashreplace")
