"""Counts an XLA job's steps from its annotations, or from the jitted function that recurs."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sidetrace import _native


def function_in(name: str) -> str:
    """JAX, and so `step_source`, call the function f "jit(f)"."""
    return name[4:-1] if name.startswith("jit(") and name.endswith(")") else name


CHOSEN = function_in(os.environ.get("SIDETRACE_STEP_ON", ""))

_FIRST_MAX_RUN = 8
_MAX_MICRO_BATCHES = 64
_MAX_FUNCTIONS = 4096


def _encode(source: str) -> bytes:
    return source.replace("\0", "").encode(errors="backslashreplace")


def step_if_chosen(name: object) -> None:
    if CHOSEN and isinstance(name, str) and name == CHOSEN:
        _native.step_by(_native.BY_CHOICE, _encode(name))


def step_number(value: Any) -> int | None:
    try:
        # An array's value could have to wait for its device.
        is_on_device = hasattr(value, "is_cuda") or hasattr(value, "block_until_ready")
        number = -1 if is_on_device else operator.index(value)
    except TypeError:
        return None
    return number if 0 <= number < 2**60 else None


class AnnotatedSteps:
    """A step ends with its annotation, so the next one's number is a guess until that begins.

    Once two in a row have had one number, as micro-batches do, a step ends when the number changes.
    """

    def __init__(self, stepper: int, source: str) -> None:
        self._stepper, self._source = stepper, _encode(source)
        self._last: int | None = None
        self._increase = 0
        self._current: int | None = None
        self._repeats = self._has_changed = False

    def enter(self, number: int | None) -> None:
        if number is None:
            _native.claim_steps(self._stepper)
            return
        self._repeats |= number == self._last
        if number != self._current:
            self._current = number
            _native.step_by(self._stepper, self._source, number)

    def exit(self, number: int | None) -> None:
        if number is None:
            self._current = None
            _native.step_by(self._stepper, self._source)
            return
        increase = number - (self._last or 0)
        # A number that never changes would never end a step.
        self._has_changed |= self._last is not None and increase != 0
        if not (self._repeats and self._has_changed):
            stride = increase if increase == self._increase > 0 else 1
            self._current = number if self._repeats else number + stride
            _native.step_by(self._stepper, self._source, self._current)
        self._last, self._increase = number, increase


def _follow(kind: Any, label: str, read: Callable[..., Any], enter: Any, leave: Any) -> None:
    """Keeps what `read` makes of an annotation's arguments, and tells it at entry and exit."""
    own_init, own_enter, own_exit = kind.__init__, kind.__enter__, kind.__exit__

    @functools.wraps(own_init)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        own_init(self, *args, **kwargs)
        setattr(self, label, read(args, kwargs))

    def on_enter(self: Any) -> Any:
        enter(getattr(self, label, None))
        return own_enter(self)

    def on_exit(self: Any, *args: Any) -> Any:
        try:
            return own_exit(self, *args)
        finally:
            leave(getattr(self, label, None))

    if not kind.__dictoffset__:
        raise TypeError(f"{kind.__name__} takes no attributes")
    kind.__init__, kind.__enter__, kind.__exit__ = init, on_enter, on_exit


def follow_annotations(span: Any, step: Any) -> None:
    """Takes a framework's two classes, of which the second derives from the first."""
    if CHOSEN:
        _follow(
            span,
            "_sidetrace_name",
            lambda args, kwargs: args[0] if args else kwargs.get("name"),
            lambda name: None,
            step_if_chosen,
        )
        return
    steps = AnnotatedSteps(_native.BY_ANNOTATION, step.__name__)
    _follow(
        step,
        "_sidetrace_step",
        lambda args, kwargs: step_number(kwargs.get("step_num")),
        steps.enter,
        steps.exit,
    )


@dataclass(slots=True)
class _Function:
    source: bytes
    outputs: int = 0
    calls: int = 0
    run: int = 0  # its calls since the counting function's last
    longest_run: int = 0
    run_began: int = 0  # at that call of the counting function


class JittedSteps:
    """Of the functions that recur, the one with most outputs counts: it returns the model's state.

    Another stands in when it goes on alone for much longer than it has before.
    """

    def __init__(self, count_outputs: Callable[[object], int]) -> None:
        self._count_outputs = count_outputs
        self._functions: dict[object, _Function] = {}
        self._counting: _Function | None = None
        self._absent: _Function | None = None  # the one that another stands in for
        self._steps = 0

    def note_call(self, key: object, name: str, outputs: object) -> None:
        if CHOSEN:
            step_if_chosen(name)
            return
        function = self._functions.get(key)
        if not function:
            if len(self._functions) == _MAX_FUNCTIONS:
                self._functions.clear()
            function = self._functions[key] = _Function(_encode(f"jit({name})"))
        function.calls += 1
        if function.calls == 2:
            function.outputs = self._count_outputs(outputs)
        if function is self._counting or self._takes_over(function):
            self._counting = function
            self._steps += 1
            function.run += function.run_began == self._steps - 1
            function.run_began = self._steps
            _native.step_by(_native.BY_JIT, function.source, function.calls)

    def _takes_over(self, function: _Function) -> bool:
        steps_between = self._steps - function.run_began
        last_run = function.run
        if steps_between:
            function.longest_run = max(function.longest_run, function.run)
            function.run, function.run_began = 0, self._steps
        function.run += 1
        counting = self._counting
        if function.calls == 1 or not counting:
            return function.calls > 1
        # An evaluation or a snapshot may have more outputs too, but comes in runs, or seldom.
        is_regular = last_run <= 1 and 0 < steps_between <= _MAX_MICRO_BATCHES
        if function is self._absent or (is_regular and function.outputs > counting.outputs):
            self._absent = None
            return True
        if function.run > max(2 * function.longest_run + 1, _FIRST_MAX_RUN):
            is_lesser = function.outputs < counting.outputs or function.calls < counting.calls
            self._absent = counting if is_lesser else None
            return True
        return False
