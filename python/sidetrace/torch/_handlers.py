"""Values for `on_trace_ready` that keep processing off the thread that steps."""

from __future__ import annotations

import dataclasses
import os
import socket
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from sidetrace._process import Path

if TYPE_CHECKING:
    from sidetrace.torch._profile import profile


@dataclasses.dataclass(frozen=True)
class DirectoryHandler:
    """A profiler that is given one has its captures write there, and does not call it."""

    directory: str
    worker_name: str | None
    ending: str

    def new_path(self) -> str:
        worker = self.worker_name or f"{socket.gethostname()}_{os.getpid()}"
        return os.path.join(self.directory, f"{worker}.{time.time_ns()}{self.ending}")

    def __call__(self, profiler: profile) -> None:
        profiler.export_chrome_trace(self.new_path())


def tensorboard_trace_handler(
    dir_name: Path,
    worker_name: str | None = None,
    use_gzip: bool = False,
    use_python_export: bool = False,
) -> Callable[[profile], None]:
    """Write each trace into a directory, in the background. The process waits for them at exit."""
    if use_python_export:
        raise ValueError("use_python_export: not supported by sidetrace")
    ending = ".pt.trace.json.gz" if use_gzip else ".pt.trace.json"
    return DirectoryHandler(os.fspath(dir_name), worker_name, ending)


def in_background(handler: Callable[[profile], object]) -> Callable[[profile], None]:
    """Run a handler on another thread, one trace at a time. The process waits for it at exit.

    It gets a copy of the profiler that keeps the trace and the `step_num` of its cycle.
    """
    worker = ThreadPoolExecutor(1, thread_name_prefix="sidetrace-handler")

    def run(profiler: profile) -> None:
        try:
            handler(profiler)
        except Exception:
            traceback.print_exc()  # in case nobody waits
            raise

    def submit(profiler: profile) -> None:
        frozen = object.__new__(type(profiler))
        vars(frozen).update(vars(profiler))
        frozen._window, frozen._is_running, frozen._exports = None, False, []
        try:
            profiler._follow_export(worker.submit(run, frozen))
        except RuntimeError:  # no thread starts once the main one has returned
            handler(frozen)

    return submit
