"""Tells of the phases, steps and processes of frameworks that run the job themselves."""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from sidetrace import _native
from sidetrace._hooks import turn_off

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
                _native.account(_native.STEP_EXCUSED, time.monotonic_ns() - began)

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


def note_ray_actors(module: Any) -> None:
    """Ray's own are left out. Ray Train's workers show themselves by their process group."""

    def noting(load: _Function) -> _Function:
        def run(manager: Any, job: Any, descriptor: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                if descriptor.module_name.partition(".")[0] != "ray":
                    _native.note_actor()
            except Exception as error:
                turn_off("Listing Ray's actors", error)
            return load(manager, job, descriptor, *args, **kwargs)

        return run

    _wrap(module, "FunctionActorManager.load_actor_class", noting)
    # Under `sidetrace enable` this comes late, as the actor imports a framework.
    worker = getattr(sys.modules.get("ray._private.worker"), "global_worker", None)
    if worker and worker.connected and not worker.actor_id.is_nil():
        _native.note_actor()
