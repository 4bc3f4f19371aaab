"""Tells of the phases and steps of frameworks that run the loop themselves."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from sidetrace import _native

_Function = Callable[..., Any]


class _Depth(threading.local):
    phases = 0


_open = _Depth()


def _as_phase(phase: str, function: _Function) -> _Function:
    name = f"phase: {phase}"

    def run(*args: Any, **kwargs: Any) -> Any:
        began = time.monotonic_ns()
        _open.phases += 1
        try:
            with _native.span(name):
                return function(*args, **kwargs)
        finally:
            _open.phases -= 1
            if not _open.phases:
                _native.excuse(time.monotonic_ns() - began)

    return run


def _as_step(function: _Function) -> _Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        _native.step_by(_native.BY_FRAMEWORK, b"vLLM")
        return result

    return run


def _wrap(module: Any, path: str, wrapper: Callable[[_Function], _Function]) -> None:
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, module)
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(wrapper(original)))


def mark_phases(module: Any, phases: dict[str, str]) -> None:
    for path, phase in phases.items():
        _wrap(module, path, functools.partial(_as_phase, phase))


def count_vllm_steps(module: Any) -> None:
    _wrap(module, "WorkerWrapperBase.execute_model", _as_step)
