"""Starting captures, and their handles."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, get_args

from sidetrace import _native
from sidetrace._exit import finish_with_worker
from sidetrace._load import load, preformatted
from sidetrace._report import Report, Stage, parse_report
from sidetrace._request import Request, encode

if TYPE_CHECKING:
    from typing_extensions import Unpack

_STAGES = {name: number for number, name in enumerate(get_args(Stage))} | {"ready": -1}

# A wait returns to Python this often, so that Ctrl-C works.
_SLICE_SECONDS = 0.1


class CaptureError(RuntimeError):
    """`record` could not begin, or `trace` got no trace. `report` says why; `reports` has all."""

    def __init__(self, report: Report, reports: list[Report] | None = None) -> None:
        super().__init__(report, reports)
        self.report = report
        self.reports = reports or [report]

    def __str__(self) -> str:
        lines = (f"capture {each.outcome} ({each.reason}): {each.message}" for each in self.reports)
        return "\n".join(lines)


class _InvalidRequestError(CaptureError, ValueError):
    """The job found the request malformed, as when its output cannot be written."""


class Capture:
    """A request's handle. Any thread may use it, and the capture goes on without it."""

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle

    def stop(self) -> None:
        """End the window now and keep the trace."""
        self._handle.stop()

    def cancel(self) -> None:
        """End the window now and discard the trace."""
        self._handle.cancel()

    @property
    def report(self) -> Report:
        """The report as it stands."""
        return parse_report(self._handle.report())

    def wait(self, timeout: float | None = None) -> Report:
        """Wait for the final report, whatever its outcome. Raises TimeoutError."""
        self.wait_for("done", timeout)
        return self.report

    def wait_for(self, stage: Stage | Literal["ready"], timeout: float | None = None) -> bool:
        """Wait until a stage is reached; False if the capture ended first. Raises TimeoutError.

        "ready" is when the sources are, and only the requested start is awaited.
        """
        if stage not in _STAGES:
            raise ValueError(f"stage: {stage!r} is not one of {', '.join(_STAGES)}")
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left = max(0.0, deadline - time.monotonic())
            reached = self._handle.wait(_STAGES[stage], math.ceil(1000 * min(left, _SLICE_SECONDS)))
            if reached is not None:
                return reached
            if left == 0:
                raise TimeoutError(f"the capture is still in the stage {self.report.stage}")

    def _repr_html_(self) -> str:
        """For Jupyter: the trace's summary once there is one. It does not wait."""
        report = self.report
        if report.outcome is None:
            return preformatted(f"The capture is in the stage {report.stage}. wait() awaits it.")
        if report.output is None:
            return preformatted(str(CaptureError(report)))
        return load(report.output)._repr_html_()


def capture(**request: Unpack[Request]) -> Capture:
    """Start a capture and return at once. Without `steps` or `duration` it runs until stopped.

    A malformed request raises ValueError. One that is refused gives a report that says `rejected`.
    """
    finish_with_worker()
    return Capture(_native.start_capture(encode(request)))


def _starts_at_a_step(request: Request) -> bool:
    counts = (request.get("steps"), request.get("align"), request.get("warmup_steps"))
    return request.get("start_step") is not None or any(counts)


@contextlib.contextmanager
def record(**request: Unpack[Request]) -> Iterator[Capture]:
    """Capture a block. Entry waits until it records, and exit stops without waiting.

    If the window opens at a step, entry waits only until it is ready to. Raises CaptureError if
    the request is refused.
    """
    started = capture(**request)
    try:
        has_begun = started.wait_for("ready" if _starts_at_a_step(request) else "collect")
    except BaseException:
        started.cancel()
        raise
    if not has_begun and (report := started.report).output is None:
        raise (_InvalidRequestError if report.reason == "invalid" else CaptureError)(report)
    try:
        yield started
    finally:
        started.stop()
