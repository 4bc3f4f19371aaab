"""Attaches to torch_xla: its profiler, its server, its syncs and its annotations."""

from __future__ import annotations

import functools
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from sidetrace import _native
from sidetrace._hooks import when_imported
from sidetrace._xla import session, steps


def _without_python_tracer(call: Callable[[], Any]) -> Any:
    """The binding has no option for it, and it would slow the job and displace other profilers."""
    for_new_threads = threading.getprofile()
    try:
        return _native.keeping_profilers(call)
    finally:
        threading.setprofile(for_new_threads)


class _BindingProfile:
    def __init__(self, session_class: Any) -> None:
        self._running = _without_python_tracer(session_class)

    def keep_alive(self) -> None:
        pass

    def stop(self) -> tuple[bytes, session.Verdict]:
        began = time.monotonic()
        xspace = _without_python_tracer(self._running.stop)
        message = (
            f"torch_xla held the GIL for {1000 * (time.monotonic() - began):.1f} ms as it stopped. "
            "That pause goes away if the job runs torch_xla's profiler server."
        )
        return xspace, session.Verdict(0, "paused", message)


class _TorchXla:
    def __init__(self, torch_xla: Any) -> None:
        self.title = f"torch_xla {torch_xla.__version__}"
        self.session_class: Any = None  # torch_xla's own, once the job cannot start one unseen
        self.servers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.cleared_launches = self.cleared_executions = 0  # the job may reset its metrics
        self._binding = torch_xla._XLAC

    def is_live(self) -> bool:
        return bool(self._binding._xla_runtime_is_initialized())

    def is_profiling(self) -> bool:
        return bool(self._binding.profiler.TraceMe.is_enabled(1))

    def start(self, levels: session.Levels, longest_ns: int) -> session.Profile:
        if not self.session_class:
            raise AttributeError("it has no TslProfilerSessionWrapper that can be followed")
        for port, server in list(self.servers.items()):
            from sidetrace._xla.job_server import ServerProfile

            try:
                return ServerProfile(server, port, levels, longest_ns, self.is_profiling)
            except OSError:  # a failed bind is only logged, so it may be none
                continue
        return _BindingProfile(self.session_class)

    def launches(self) -> int:
        read = self._binding._xla_counter_value
        return self.cleared_launches + int(
            (read("CachedCompile") or 0) + (read("UncachedCompile") or 0)
        )

    def executions(self) -> int:
        names = ("ExecuteTime", "ExecuteReplicatedTime")
        counts = ((self._binding._xla_metric_data(name) or (0,))[0] for name in names)
        return self.cleared_executions + int(sum(counts))

    def watch_work(self) -> Callable[[], bool | None]:
        launches = self.launches()
        return lambda: self.executions() >= launches or None  # the counts could be out of step


def _outlast_clearing(framework: _TorchXla, binding: Any) -> None:
    own_clear_counters, own_clear_metrics = binding._clear_xla_counters, binding._clear_xla_metrics

    def clear_counters() -> None:
        framework.cleared_launches = framework.launches()
        own_clear_counters()

    def clear_metrics() -> None:
        framework.cleared_executions = framework.executions()
        own_clear_metrics()

    binding._clear_xla_counters, binding._clear_xla_metrics = clear_counters, clear_metrics


def _give_way_to_job(framework: _TorchXla, profiler: Any) -> None:
    own_class, own_trace = profiler.TslProfilerSessionWrapper, profiler.trace

    class TslProfilerSessionWrapper(own_class):  # type: ignore[misc,valid-type]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            with session.giving_way():
                super().__init__(*args, **kwargs)

    @functools.wraps(own_trace)
    def trace(*args: Any, **kwargs: Any) -> Any:
        if framework.servers:  # it may be about to capture itself
            with session.giving_way():
                pass
        return own_trace(*args, **kwargs)

    profiler.TslProfilerSessionWrapper, profiler.trace = TslProfilerSessionWrapper, trace
    framework.session_class = own_class


def _follow_servers(framework: _TorchXla, profiler: Any) -> None:
    own_start = profiler.start_server
    if not profiler.ProfilerServer.__weakrefoffset__:
        raise TypeError("its ProfilerServer takes no weak reference")

    @functools.wraps(own_start)
    def start_server(*args: Any, **kwargs: Any) -> Any:
        server = own_start(*args, **kwargs)
        if isinstance(port := args[0] if args else kwargs.get("port"), int):
            framework.servers[port] = server
        return server

    profiler.start_server = start_server


def _count_syncs(framework: _TorchXla, binding: Any) -> None:
    own_marker = binding._xla_step_marker
    framework.launches()

    @functools.wraps(own_marker)
    def step_marker(*args: Any, **kwargs: Any) -> Any:
        session.note_live(framework, has_run_work=True)
        before = framework.launches()
        result = own_marker(*args, **kwargs)
        # One that keeps the scope is inside a step, and one without work is beside another.
        if kwargs.get("reset_scope", True) and framework.launches() != before:
            _native.step_by(_native.BY_SYNC, b"torch_xla.sync")
        return result

    binding._xla_step_marker = step_marker


def attach(torch_xla: Any) -> None:
    framework, binding = _TorchXla(torch_xla), torch_xla._XLAC
    _native.set_version("torch_xla", torch_xla.__version__)
    hooks: dict[str, Callable[[Any], None]] = {
        "Sharing torch_xla's profiler": lambda _: _give_way_to_job(framework, binding.profiler),
        "Using torch_xla's server": lambda _: _follow_servers(framework, binding.profiler),
        "Following torch_xla's metrics": lambda _: _outlast_clearing(framework, binding),
        "Counting torch_xla's syncs as steps": lambda _: _count_syncs(framework, binding),
    }
    for purpose, install in hooks.items():
        when_imported("torch_xla", purpose, install)
    when_imported(
        "torch_xla.debug.profiler",
        "Counting StepTrace's steps",
        lambda profiler: steps.follow_annotations(profiler.Trace, profiler.StepTrace),
    )
    session.add(framework)
