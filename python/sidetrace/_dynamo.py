"""Shows torch.compile's compilations, and keeps sidetrace's calls from breaking its graphs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from sidetrace import _after_graph, _native
from sidetrace._hooks import turn_off
from sidetrace._process import paused

NAMING = "Naming what is compiled"
_MAX_GUARD_LENGTH = 200

_compile_code: CodeType | None = None  # of Dynamo's function whose locals say what and why


def name_compilations(dynamo: Any) -> None:
    """Reading its locals, unlike wrapping it, runs no guard again and adds no frame."""
    global _compile_code
    if not hasattr(dynamo.callback_handler, "install_callbacks"):
        return
    code = inspect.unwrap(dynamo.convert_frame._compile).__code__
    if not {"code", "recompile_reason"} <= {*code.co_varnames, *code.co_cellvars}:
        raise TypeError("Dynamo's _compile lacks `code` or `recompile_reason`")
    _compile_code = code


def _short_guard(reason: str) -> str:
    """Without the cache entry's id before it, and the comment and stack after it."""
    line = re.sub(r"^\S*\d+/\d+: ", "", reason).partition("\n")[0].partition("  # ")[0].strip()
    return line if len(line) <= _MAX_GUARD_LENGTH else line[: _MAX_GUARD_LENGTH - 3] + "..."


def _place_of(code: CodeType) -> dict[str, str | int]:
    return {"function": code.co_name, "file": code.co_filename, "line": code.co_firstlineno}


def _describe_function() -> dict[str, str | int]:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not _compile_code:
        frame = frame.f_back
    if not frame:
        return {}
    try:
        code, reason = frame.f_locals["code"], frame.f_locals.get("recompile_reason")
        return _place_of(code) | ({"guard": _short_guard(reason)} if reason else {})
    except Exception as error:
        turn_off(NAMING, error)
        return {}


def _wrap_compile(dynamo: Any) -> None:
    """For the releases whose callbacks are not paired. They do not tell the guard in time."""
    original = dynamo.convert_frame._compile

    @functools.wraps(original)
    def with_span(code: CodeType, *args: Any, **kwargs: Any) -> Any:
        with _native.span("torch.compile", trigger="dynamo", **_place_of(code)):
            return original(code, *args, **kwargs)

    dynamo.convert_frame._compile = with_span


def show_compilations(dynamo: Any) -> None:
    if not hasattr(dynamo.callback_handler, "install_callbacks"):
        return _wrap_compile(dynamo)
    # A registered callback would not do: `torch.compiler.reset` removes it.
    around_compilation = dynamo.callback_handler.install_callbacks
    if not inspect.isgeneratorfunction(inspect.unwrap(around_compilation)):
        raise TypeError("Dynamo's install_callbacks is not a context manager")

    def describe(*args: Any, **kwargs: Any) -> dict[str, str | int]:
        given = dict(zip(("trigger", "compile_id"), args, strict=False)) | kwargs
        trigger = getattr(given.get("trigger"), "name", None)
        known = {"trigger": trigger, "compile_id": given.get("compile_id")}
        facts = {key: value.lower() for key, value in known.items() if isinstance(value, str)}
        # The other triggers, such as a backward pass, compile no function.
        is_named = trigger in ("DYNAMO", None) and _native.records_spans()
        return {**facts, **(_describe_function() if is_named else {})}

    @contextlib.contextmanager
    def with_span(*args: Any, **kwargs: Any) -> Iterator[Any]:
        span = _native.span("torch.compile", **describe(*args, **kwargs))
        with span, around_compilation(*args, **kwargs) as result:
            yield result

    dynamo.callback_handler.install_callbacks = with_span


def keep_graphs_whole(dynamo: Any) -> None:
    """Gives Dynamo stand-ins to trace. None asks if a capture runs, which would become a guard."""

    def no_context(*args: object, **kwargs: object) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()  # unlike a class of ours, it can span a graph break

    def nothing(*args: object, **kwargs: object) -> None:
        pass

    def step_later(number: int | None = None, /) -> None:
        _after_graph.defer("step", number)

    if not hasattr(dynamo, "substitute_in_graph"):
        raise TypeError("it takes PyTorch 2.5, and matters only if compiled code calls sidetrace")
    substitute = dynamo.substitute_in_graph
    _after_graph.deliver("step", _native.step)
    for function, stand_in in (
        (_native.span, no_context),
        (_native.instant, nothing),
        (_native.counter, nothing),
        (_native.step, step_later),
        (paused, no_context),
        (_native.pause, nothing),  # for `paused` as a decorator, like the next
    ):
        substitute(function, skip_signature_check=True)(stand_in)
    substitute(_native.parse_activities, can_constant_fold_through=True, skip_signature_check=True)(
        lambda names: _native.parse_activities(names)
    )
