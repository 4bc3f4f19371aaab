"""Spans and steps."""

from __future__ import annotations

import importlib
import operator
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar

from sidetrace import _native
from sidetrace._hooks import turn_off

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Trace = TypeVar("_Trace", bound="Trace")

_next_step: int | None = None  # the step that the last StepTrace began as it ended


def _enter_xla_scope(name: str) -> object:
    """Names the operations that torch_xla traces, for as long as the result lives."""
    if torch_xla := sys.modules.get("torch_xla"):
        try:
            return torch_xla._XLAC.profiler.scope_pusher(name)
        except Exception as error:
            turn_off("Naming torch_xla's operations", error)
    return None


def _claim_xla_sync() -> None:
    """Has torch_xla's parallel loader leave this step's sync to the StepTrace."""
    if profiler := sys.modules.get("torch_xla.debug.profiler"):
        try:
            profiler.set_tracer_marked_step(True)
        except Exception as error:
            turn_off("Saving torch_xla's loader a sync", error)


def _sync_xla() -> None:
    """Runs the step's graph. A loop may have no other barrier."""
    if torch_xla := sys.modules.get("torch_xla"):
        sync = getattr(torch_xla, "sync", None)
        (sync or importlib.import_module("torch_xla.core.xla_model").mark_step)()


class Trace:
    """A context manager for a span. The keywords become its arguments."""

    def __init__(self, name: str, **kwargs: object) -> None:
        self.name = name
        self._span = _native.span(name, **kwargs)
        self._scope: object = None

    def __enter__(self: _Trace) -> _Trace:
        self._scope = _enter_xla_scope(self.name)
        self._span.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._scope = None
        self._span.__exit__(kind, error, traceback)

    def set_metadata(self, **kwargs: object) -> None:
        """Record more arguments. The span's own are written by now, so they go on an instant."""
        _native.instant(self.name, **kwargs)

    @staticmethod
    def is_enabled() -> bool:
        """Whether a span that began now would be recorded."""
        return _native.records_spans()


def _step_number(value: Any) -> int | None:
    try:
        # A tensor's value could have to wait for its device.
        number = -1 if hasattr(value, "is_cuda") else operator.index(value)
    except TypeError:
        return None
    return number if 0 <= number < 2**62 - 1 else None


class StepTrace(Trace):
    """A span around one step, whose number is the keyword `step_num`.

    Its exit ends the step, and in a torch_xla job calls `torch_xla.sync()`.
    """

    def __init__(self, name: str, **kwargs: object) -> None:
        super().__init__(name, **{"_r": 1} | kwargs)
        self._number = _step_number(kwargs.get("step_num"))

    def __enter__(self) -> StepTrace:
        if self._number is not None and self._number != _next_step:
            _native.step(self._number)
        _claim_xla_sync()
        return super().__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        global _next_step
        self._scope = None  # torch_xla refuses to sync inside one
        try:
            _sync_xla()
        finally:
            super().__exit__(kind, error, traceback)
            _next_step = None if self._number is None else self._number + 1
            _native.step(_next_step)


def trace_me(scope: str) -> Callable[[_Function], _Function]:
    """A decorator that puts a span around each call."""
    return _native.span(scope)
