"""Counts an XLA job's steps from its annotations, or from the jitted function that recurs."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sidetrace import _native

CHOSEN = os.environ.get("SIDETRACE_STEP_ON")

_FIRST_MAX_RUN = 8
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
    """A step ends with its annotation, so the next one's number is a guess until that begins."""

    def __init__(self, stepper: int, source: str) -> None:
        self._stepper, self._source = stepper, _encode(source)
        self._last = self._increase = 0
        self._guess: int | None = None

    def enter(self, number: int | None) -> None:
        if number is None:
            _native.claim_steps(self._stepper)
        elif number != self._guess:
            _native.step_by(self._stepper, self._source, number)

    def exit(self, number: int | None) -> None:
        if number is None:
            self._guess = None
            _native.step_by(self._stepper, self._source)
            return
        increase = number - self._last
        self._guess = number + (increase if increase == self._increase > 0 else 1)
        self._last, self._increase = number, increase
        _native.step_by(self._stepper, self._source, self._guess)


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

    Another takes over when it goes on alone for much longer than it has before.
    """

    def __init__(self, count_outputs: Callable[[object], int]) -> None:
        self._count_outputs = count_outputs
        self._functions: dict[object, _Function] = {}
        self._counting: _Function | None = None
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
        if function.run_began != self._steps:
            function.longest_run = max(function.longest_run, function.run)
            function.run, function.run_began = 0, self._steps
        function.run += 1
        return function.calls > 1 and (
            not self._counting
            or function.outputs > self._counting.outputs
            or function.run > max(2 * function.longest_run + 1, _FIRST_MAX_RUN)
        )


if CHOSEN:
    _native.claim_steps(_native.BY_CHOICE)
