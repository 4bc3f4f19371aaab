"""Spans and steps."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

from sidetrace import _native
from sidetrace._hooks import turn_off
from sidetrace._xla import steps

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Trace = TypeVar("_Trace", bound="Trace")

_steps = steps.AnnotatedSteps(_native.BY_PROGRAM, "step")


def _enter_scopes(name: str) -> contextlib.ExitStack:
    """Names the operations that torch_xla and JAX trace, until the result is closed."""
    scopes = contextlib.ExitStack()
    try:
        if torch_xla := sys.modules.get("torch_xla"):
            scopes.callback([torch_xla._XLAC.profiler.scope_pusher(name)].clear)
        if jax := sys.modules.get("jax"):
            scopes.enter_context(jax.named_scope(name))
    except Exception as error:
        turn_off("Naming XLA's operations", error)
    return scopes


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
        self._scopes = contextlib.ExitStack()

    def __enter__(self: _Trace) -> _Trace:
        self._scopes = _enter_scopes(self.name)
        self._span.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._scopes.close()
        self._span.__exit__(kind, error, traceback)

    def set_metadata(self, **kwargs: object) -> None:
        """Record more arguments. The span's own are written by now, so they go on an instant."""
        _native.instant(self.name, **kwargs)

    @staticmethod
    def is_enabled() -> bool:
        """Whether a span that began now would be recorded."""
        return _native.records_spans()


class StepTrace(Trace):
    """A span around one step, whose number is the keyword `step_num`.

    Its exit ends the step, and in a torch_xla job calls `torch_xla.sync()`.
    """

    def __init__(self, name: str, **kwargs: object) -> None:
        super().__init__(name, **{"_r": 1} | kwargs)
        self._number = steps.step_number(kwargs.get("step_num"))

    def __enter__(self) -> StepTrace:
        _steps.enter(self._number)
        _claim_xla_sync()
        return super().__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._scopes.close()  # torch_xla refuses to sync inside one
        try:
            _sync_xla()
        finally:
            super().__exit__(kind, error, traceback)
            _steps.exit(self._number)


def trace_me(scope: str) -> Callable[[_Function], _Function]:
    """A decorator that puts a `Trace` around each call."""

    def decorate(function: _Function) -> _Function:
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            return _native.span(scope)(function)  # a scope must not outlast a yield

        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            with Trace(scope):
                return function(*args, **kwargs)

        return cast(_Function, traced)

    return decorate
