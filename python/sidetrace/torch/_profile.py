"""The profiler: turns a schedule's actions into captures."""

from __future__ import annotations

import json
import os
import threading
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import torch
from torch.profiler import ProfilerAction, ProfilerActivity

from sidetrace import CaptureError, _native, toggle
from sidetrace._process import Path
from sidetrace._request import Request
from sidetrace.torch._activities import groups_of, supported_activities
from sidetrace.torch._handlers import DirectoryHandler, in_background
from sidetrace.torch._metadata import checked_json
from sidetrace.torch._results import AutogradProfile, EventList, Results
from sidetrace.torch._schedule import Cycles
from sidetrace.torch._window import Window

_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)
DETAILS = ("record_shapes", "profile_memory", "with_stack", "with_flops")
_STEP_TIMEOUT = "8760h"  # the program itself ends its windows


def _refuse(**arguments: object) -> None:
    for name, is_given in arguments.items():
        if is_given:
            raise ValueError(f"{name}: not supported by sidetrace")


def _asks_only_for_stacks(config: Any) -> bool:
    """torch.profiler gives events their stacks only with `verbose`. Here they always have them."""
    kind: Any = torch._C._profiler._ExperimentalConfig
    harmless = [kind(verbose=verbose).__getstate__() for verbose in (False, True)]
    return isinstance(config, kind) and config.__getstate__() in harmless


class profile:
    """torch.profiler.profile. Any thread may call it, and it may be started again."""

    _defers_exports = False

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool | None = None,
        experimental_config: object = None,
        execution_trace_observer: Any = None,
        acc_events: bool = False,
        custom_trace_id_callback: None = None,
        post_processing_timeout_s: None = None,
    ) -> None:
        _refuse(
            experimental_config=experimental_config is not None
            and not _asks_only_for_stacks(experimental_config),
            custom_trace_id_callback=custom_trace_id_callback is not None,
            post_processing_timeout_s=post_processing_timeout_s is not None,
        )
        if with_modules:
            message = "sidetrace: with_modules is ignored; with_stack names the modules"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        given = list(supported_activities() if activities is None else activities)
        groups_of(given)
        self.activities = set(given)
        self.schedule = schedule
        self.on_trace_ready = on_trace_ready
        self.record_shapes = record_shapes
        self.profile_memory = profile_memory
        self.with_stack = with_stack
        self.with_flops = with_flops
        self.with_modules = bool(with_modules)
        self.execution_trace_observer = execution_trace_observer
        self.acc_events = acc_events
        self.record_steps = bool(schedule)
        self.step_num = 0
        self.current_action = self._action_at(0)
        self._lock = threading.RLock()  # a handler may call back
        self._is_running = self._has_started = False
        self._window: Window | None = None
        self._is_skipping = False  # the rest of a cycle whose capture was refused
        self._results: Results | None = None
        self._exports: list[Window | Future[None]] = []
        self._preset_metadata: dict[str, str] = {}
        self._next_metadata: dict[str, str] = {}

    def __enter__(self) -> profile:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self.execution_trace_observer:
            self.execution_trace_observer.cleanup()

    def __getstate__(self) -> dict[str, Any]:
        """Its settings, without what it has recorded."""
        if self._is_running:
            raise TypeError("a profiler that is running cannot be pickled")
        return vars(self) | {"_lock": None, "_results": None, "_exports": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @property
    def profiler(self) -> AutogradProfile | None:
        """None until it has recorded, as in torch.profiler."""
        return AutogradProfile(self) if self._window or self._results else None

    def get_trace_id(self) -> str | None:
        """That of the trace which is being recorded, or else of the last."""
        last = self._results.windows[-1:] if self._results else ()
        window = self._window or next(iter(last), None)
        return window.capture.report.id if window else None

    def start(self) -> None:
        """Begin the schedule. Raises CaptureError if its first step cannot be recorded."""
        with self._lock:
            if self._is_running:
                raise RuntimeError("the profiler has already been started")
            self.step_num = 0 if self._has_started else self.step_num
            self.current_action, self._has_started = self._action_at(self.step_num), True
            self._is_skipping = False
            if not self.acc_events:
                self._results = None
            if self.schedule:
                _native.step(self.step_num)  # no optimizer counts steps now, and opens a window
            self._begin_step()
            self._is_running = True

    def step(self) -> None:
        """End this step. A cycle that cannot be recorded is skipped, with a warning."""
        with self._lock:
            if not self._is_running or not self.schedule:
                self.step_num += 1
                return
            ended, self.current_action = self.current_action, self._action_at(self.step_num + 1)
            self.step_num += 1
            if self.current_action is ProfilerAction.NONE or (
                ended in _RECORDING
                and (ended is not ProfilerAction.RECORD or self.current_action not in _RECORDING)
            ):
                self._end_cycle(self.step_num)
            elif not self._window or self._window.is_open:  # else a step would open it
                _native.step(self.step_num)
            try:
                if self._is_running:
                    self._begin_step()
            except CaptureError as error:
                self._is_skipping = True
                if not self.acc_events:
                    self._results = self._new_results((), error)
                warnings.warn(f"sidetrace: a cycle is skipped: {error}", RuntimeWarning, 2)

    def stop(self) -> None:
        """End the cycle that is under way, without waiting for its trace."""
        with self._lock:
            if self._is_running:
                self._is_running = False
                self._end_cycle(None)

    def toggle_collection_dynamic(
        self, enable: bool, activities: Iterable[ProfilerActivity]
    ) -> None:
        """Switch activities for all threads, until the cycle ends."""
        groups = groups_of(activities)
        with self._lock:
            if self._window:
                toggle(bool(enable), groups)

    def add_metadata(self, key: str, value: str) -> None:
        """Give the trace that is being recorded, or else the next, a top-level string."""
        if not isinstance(value, str):
            raise TypeError(f"metadata {key!r}: expected a str, not {value!r}")
        self.add_metadata_json(key, json.dumps(value))

    def add_metadata_json(self, key: str, value: str) -> None:
        """The same for any JSON value. Raises ValueError if it is malformed."""
        value = checked_json(key, value)
        with self._lock:
            if self._window and self._window.is_open:
                _native.add_metadata(key, value)
            else:
                self._next_metadata[key] = value

    def preset_metadata_json(self, key: str, value: str) -> None:
        """The same for every trace that begins later."""
        value = checked_json(key, value)
        with self._lock:
            self._preset_metadata[key] = value

    def export_chrome_trace(self, path: Path, use_python_export: bool = False) -> None:
        """Write the last cycle's trace, gzipped if the name ends in .gz. Waits."""
        _refuse(use_python_export=use_python_export)
        path = os.path.abspath(path)
        if path.endswith(".zst"):
            raise ValueError("path: .zst is not supported by sidetrace; use .gz")
        window = self._finished().windows[-1]
        if self._defers_exports:
            in_background(lambda _: window.export(path))(self)
        else:
            window.export(path)

    def export_stacks(self, path: Path, metric: str = "self_cpu_time_total") -> None:
        """Write stacks and their microseconds as flamegraph.pl reads them. Waits."""
        if not self.with_stack:
            raise ValueError("export_stacks needs with_stack=True")
        self._finished().export_stacks(path, metric)

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
    ) -> EventList[Any]:
        """A row for each operator, and for each of its shapes or stacks if so grouped. Waits."""
        return self._finished().averages(
            group_by_input_shape, group_by_stack_n, group_by_overload_name, include_python_functions
        )

    def events(self) -> EventList[Any]:
        """Each call, in order of time. Waits."""
        return self._finished().events()

    def wait_for_exports(self) -> None:
        """Wait for what handlers do in the background, and raise the first failure."""
        while self._exports:
            with self._lock:
                exports, self._exports = self._exports, []
            failures = []
            for export in exports:
                try:
                    export.path() if isinstance(export, Window) else export.result()
                except Exception as error:
                    failures.append(error)
            if failures:
                raise failures[0]

    def export_memory_timeline(self, path: Path, device: str | None = None) -> None:
        raise NotImplementedError("export_memory_timeline: not supported by sidetrace")

    def _action_at(self, step: int) -> ProfilerAction:
        action = self.schedule(step) if self.schedule else ProfilerAction.RECORD
        if action not in (ProfilerAction.NONE, ProfilerAction.WARMUP, *_RECORDING):
            raise ValueError(f"schedule: it gave {action!r} for step {step}")
        return action

    def _request(self) -> Request:
        request = Request(
            sample_rate="off",
            activities=groups_of(self.activities),
            shapes=bool(self.record_shapes or self.with_flops),
            memory=bool(self.profile_memory),
            stacks=bool(self.with_stack),
            flops=bool(self.with_flops),
        )
        if self.schedule:  # it opens at the first step that is passed on
            request.update({"align": 1, "step_timeout": _STEP_TIMEOUT})
        if isinstance(self.schedule, Cycles):  # then no other thread can slip in at its end
            request["steps"] = self.schedule.active
        return request

    def _begin_step(self) -> None:
        if self.current_action is ProfilerAction.NONE or self._is_skipping:
            return
        if not self._window:
            handler = self.on_trace_ready
            output = handler.new_path() if isinstance(handler, DirectoryHandler) else None
            self._window = Window(self._request(), output)
        if self.current_action is ProfilerAction.WARMUP or self._window.is_open:
            return
        window, self._window = self._window, None
        details = {name: "1" for name in DETAILS if getattr(self, name)}
        metadata = details | self._preset_metadata | self._next_metadata
        window.open(self.step_num if self.schedule else None)
        self._window, self._next_metadata = window, {}
        for key, value in metadata.items():
            _native.add_metadata(key, value)
        if self.execution_trace_observer:
            self.execution_trace_observer.start()

    def _end_cycle(self, next_step: int | None) -> None:
        window, self._window, self._is_skipping = self._window, None, False
        if not window or not window.is_open:
            if window:
                window.abandon()
            if next_step is not None:
                _native.step(next_step)
            return
        window.close(next_step)
        if self.execution_trace_observer:
            self.execution_trace_observer.stop()
        earlier = self._results.windows if self._results and self.acc_events else ()
        self._results = self._new_results((*earlier, window))
        if isinstance(self.on_trace_ready, DirectoryHandler):
            self._follow_export(window)
        elif self.on_trace_ready:
            self.on_trace_ready(self)

    def _new_results(
        self, windows: tuple[Window, ...], failure: CaptureError | None = None
    ) -> Results:
        return Results(windows, bool(self.schedule), bool(self.profile_memory), failure)

    def _follow_export(self, export: Window | Future[None]) -> None:
        def has_succeeded(each: Window | Future[None]) -> bool:
            if isinstance(each, Window):
                return each.has_succeeded()
            return each.done() and not each.exception()

        with self._lock:
            self._exports = [each for each in self._exports if not has_succeeded(each)] + [export]

    def _finished(self) -> Results:
        results = self._results
        if not results:
            raise RuntimeError("the profiler has not finished recording a cycle")
        if results.failure:
            raise results.failure
        return results
