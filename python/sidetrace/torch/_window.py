"""One cycle of a profiler: a capture, and the file that it leaves."""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import warnings
import weakref

from sidetrace import CaptureError, Report, _native, capture
from sidetrace._request import Request
from sidetrace.torch import _scratch
from sidetrace.torch._enabled import lower_flag, set_enabled

_CANCEL_PATIENCE_SECONDS = 0.1


def _lacks_events(report: Report) -> bool:
    """A profiler that is stopped in the middle of a cycle has recorded all that it should."""
    is_whole = report.outcome in (None, "complete") or report.reason == "stopped"
    return not is_whole or (report.outcome is not None and report.dropped > 0)


class Window:
    def __init__(self, request: Request, output: str | None) -> None:
        """Gets the sources ready. Without an output, the journal lasts as long as this object."""
        self._is_journal = output is None
        output = output or _scratch.new_journal()
        request = request.copy()
        request["output"] = output
        self.capture = capture(**request)
        self.is_open = False
        self._has_warned = False
        if self._is_journal:
            cleanup = weakref.finalize(self, _scratch.discard, self.capture, output, os.getpid())
            cleanup.atexit = False

    def open(self, step: int | None) -> None:
        """Records from here on. Raises CaptureError if the request was refused."""
        try:
            is_ready = self.capture.wait_for("collect" if step is None else "ready")
        except BaseException:
            self.capture.cancel()
            raise
        if not is_ready:
            raise CaptureError(self.capture.report)
        self.is_open = True
        set_enabled(True)
        if step is not None:
            _native.step(step)

    def close(self, next_step: int | None) -> None:
        self.is_open = False
        set_enabled(False)
        if self.capture.report.outcome is None:  # or the flag may be another capture's by now
            lower_flag()
        if next_step is None:
            self.capture.stop()
        else:
            self.capture._handle.stop_at_step(next_step)

    def abandon(self) -> None:
        """For one that never opened. Seeing its report keeps the cancel out of the log."""
        self.capture.cancel()
        with contextlib.suppress(TimeoutError):
            self.capture.wait(_CANCEL_PATIENCE_SECONDS)

    def has_succeeded(self) -> bool:
        """Does not wait. Having been seen, a failure is no longer logged, so this warns of it."""
        report = self.capture.report
        if _lacks_events(report) and not self._has_warned:
            self._has_warned = True
            warnings.warn(f"sidetrace: {CaptureError(report)}", RuntimeWarning, stacklevel=2)
        return report.output is not None and report.outcome is not None

    def path(self) -> str:
        """Waits for the file. Raises CaptureError if there is none, and warns if it has gaps."""
        report = self.capture.wait()
        if report.output is None:
            raise CaptureError(report)
        if _lacks_events(report):
            warnings.warn(f"sidetrace: {CaptureError(report)}", RuntimeWarning, stacklevel=4)
        return report.output

    def export(self, path: str) -> None:
        from sidetrace import _analysis

        source = self.path()
        if not self._is_journal:
            _copy_json(source, path)
        elif path.endswith(".gz") and not path.endswith(".json.gz"):  # C goes by the whole ending
            _analysis.convert(os.fsencode(source), os.fsencode(f"{source}.json"))
            _copy_json(f"{source}.json", path)
        else:
            _analysis.convert(os.fsencode(source), os.fsencode(path))


def _copy_json(source: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with (
            gzip.open(source) if source.endswith(".gz") else open(source, "rb") as reader,
            gzip.open(partial, "wb", 1) if path.endswith(".gz") else open(partial, "wb") as writer,
        ):
            shutil.copyfileobj(reader, writer)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)
