"""Attaches to JAX: its profiler, its backends, its jitted calls and its annotations."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from sidetrace import _native
from sidetrace._hooks import turn_off, when_imported
from sidetrace._xla import session, steps

_COUNTING = "Counting jitted functions' calls as steps"
_FOLLOWING = "Following JAX's backends"
_SMALL_BYTES = 2**20


def _private(name: str) -> Any:
    return importlib.import_module(f"jax._src.{name}")


class _Profile:
    def __init__(self, running: Any) -> None:
        self._running = running

    def keep_alive(self) -> None:
        pass

    def stop(self) -> tuple[bytes, None]:
        return self._running.stop(), None


def _is_ready(array: Any) -> bool | None:
    """None once it has been dropped, or donated to a later call."""
    try:
        return None if array is None or array.is_deleted() else bool(array.is_ready())
    except RuntimeError:
        return None


class _Jax:
    def __init__(self, jax: Any) -> None:
        self.title = f"JAX {jax.__version__}"
        self.session_class: Any = None  # JAX's own, once the job cannot start one unseen
        self._jax = jax

    def is_live(self) -> bool:
        return bool(_private("xla_bridge")._backends)

    def is_profiling(self) -> bool:
        return bool(self._jax.profiler.TraceAnnotation.is_enabled())

    def start(self, levels: session.Levels, longest_ns: int) -> _Profile:
        if not self.session_class:
            raise AttributeError("it has no ProfilerSession that can be followed")
        options = _private("lib")._profiler.ProfileOptions()
        options.host_tracer_level, options.python_tracer_level = levels.host, 0
        return _Profile(self.session_class(options))

    def watch_work(self) -> Callable[[], bool | None]:
        return _QueuedWork().is_done


class _QueuedWork:
    """Follows the arrays that are not ready. If one goes out of sight, later ones bound it."""

    def __init__(self) -> None:
        self._is_later = False
        self._scan()

    def _scan(self) -> None:
        backend = _private("xla_bridge")._default_backend
        arrays = [each for each in backend.live_arrays() if _is_ready(each) is False]
        self._small = [each for each in arrays if each.nbytes <= _SMALL_BYTES]
        # Holding a large one would keep its memory.
        self._large = [weakref.ref(each) for each in arrays if each.nbytes > _SMALL_BYTES]

    def is_done(self) -> bool | None:
        states = [*map(_is_ready, self._small), *(_is_ready(each()) for each in self._large)]
        if all(states) or (self._is_later and True in states):
            return True
        if False in states:
            return None if self._is_later else False
        self._is_later = True
        self._scan()
        return None


def _give_way_to_job(framework: _Jax) -> None:
    profiler = _private("lib")._profiler
    own_class = profiler.ProfilerSession

    class ProfilerSession(own_class):  # type: ignore[misc,valid-type]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            with session.giving_way():
                super().__init__(*args, **kwargs)

    profiler.ProfilerSession = ProfilerSession
    framework.session_class = own_class


def _follow_backends(framework: _Jax) -> None:
    bridge = _private("xla_bridge")
    own_backends = bridge.backends

    def note_live() -> None:
        try:
            if bridge._backends.keys() & {"cuda", "rocm", "gpu"}:
                _native.leave_gpus_to_xla()
            client, place = bridge._default_backend, _private("distributed").global_state
            if place.num_processes and place.num_processes > 1:
                _native.set_rank(client.process_index(), place.num_processes, "xla")
        except Exception as error:
            turn_off(_FOLLOWING, error)
        session.note_live(framework)

    @functools.wraps(own_backends)
    def backends(*args: Any, **kwargs: Any) -> Any:
        was_live = bool(bridge._backends)
        result = own_backends(*args, **kwargs)
        if not was_live:
            note_live()
        return result

    if bridge._backends:
        note_live()
    bridge.backends = backends


class _SharedHook:
    """Stands for JAX's one slot for a hook after jitted calls, which `jax_debug_nans` also sets."""

    def __init__(self, slot: Any, ours: Callable[..., None]) -> None:
        self._slot, self._ours = slot, ours
        self.set_global(slot.get_global())

    def _with_ours(self, theirs: Callable[..., object] | None) -> Callable[..., None]:
        def both(*args: Any) -> None:
            theirs(*args)  # type: ignore[misc]
            self._ours(*args)

        return both if callable(theirs) else self._ours

    def set_global(self, hook: Any) -> None:
        self._slot.set_global(self._with_ours(hook))

    def set_local(self, hook: Any) -> None:
        self._slot.set_local(self._with_ours(hook))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._slot, name)


def _users_function(function: Any) -> Any:
    if getattr(function, "__module__", None) == "jax._src.pmap":  # it jits a wrapper of its own
        wrapper = inspect.unwrap(function)
        function = wrapper.__closure__[wrapper.__code__.co_freevars.index("fun")].cell_contents.f
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _name_compiled_calls(jax: Any) -> None:
    """What is compiled ahead of time has no name that the hook can see, like JAX's own pieces."""
    executable = _private("interpreters.pxla").MeshExecutable
    own_create = executable.create_cpp_call

    @functools.wraps(own_create)
    def create_cpp_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = own_create(self, *args, **kwargs)
        with contextlib.suppress(AttributeError):
            call._sidetrace_name = steps.function_in(self.unsafe_call.name)
        return call

    executable.create_cpp_call = create_cpp_call


def _count_calls(jax: Any) -> None:
    api, pjit = _private("api"), _private("pjit")
    slot, own_run = api._post_hook_state, pjit._run_python_pjit
    is_outermost = _private("core").trace_state_clean
    if own_run.__code__.co_varnames[2] != "fun":
        raise TypeError("JAX's _run_python_pjit has other arguments")
    counter = steps.JittedSteps(lambda outputs: len(jax.tree_util.tree_leaves(outputs)))

    def note(function: Any, outputs: object) -> None:
        try:
            function = _users_function(function)
            if not (getattr(function, "__module__", None) or "").startswith("jax."):
                name = str(getattr(function, "__name__", type(function).__name__))
                counter.note_call((name, id(getattr(function, "__code__", None))), name, outputs)
        except Exception as error:
            turn_off(_COUNTING, error)

    def after_cached_call(*args: Any) -> None:
        if len(args) != 4:
            turn_off(_COUNTING, "JAX's hook has other arguments")
        elif (function := getattr(args[0], "_fun", None)) is not None:
            note(function, args[3])
        elif name := getattr(args[0], "_sidetrace_name", None):
            counter.note_call(name, name, args[3])

    @functools.wraps(own_run)
    def run_uncached(*args: Any, **kwargs: Any) -> Any:
        result = own_run(*args, **kwargs)
        if len(args) > 2 and isinstance(result, tuple) and is_outermost():
            note(args[2], result[0])
        return result

    for name in ("source_info_util", "traceback_util"):  # or JAX would take it for the user's code
        _private(name).register_exclusion(__file__)
    api._post_hook_state = _SharedHook(slot, after_cached_call)
    pjit._run_python_pjit = run_uncached


def _follow_annotations(jax: Any) -> None:
    steps.follow_annotations(jax.profiler.TraceAnnotation, jax.profiler.StepTraceAnnotation)


def attach(jax: Any) -> None:
    framework = _Jax(jax)
    _native.set_version("jax", jax.__version__)
    when_imported("jax", "Sharing JAX's profiler", lambda jax: _give_way_to_job(framework))
    when_imported("jax", _FOLLOWING, lambda jax: _follow_backends(framework))
    when_imported("jax", _COUNTING, _count_calls)
    when_imported("jax", "Counting calls that were compiled ahead of time", _name_compiled_calls)
    when_imported("jax", "Counting StepTraceAnnotation's steps", _follow_annotations)
    session.add(framework)
