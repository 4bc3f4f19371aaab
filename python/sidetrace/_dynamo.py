"""Shows torch.compile's compilations, and keeps sidetrace's calls from breaking its graphs."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from sidetrace import _after_graph, _native
from sidetrace._process import paused


def show_compilations(dynamo: Any) -> None:
    # A registered callback would not do: `torch.compiler.reset` removes it.
    around_compilation = dynamo.callback_handler.install_callbacks
    if not inspect.isgeneratorfunction(inspect.unwrap(around_compilation)):
        raise TypeError("Dynamo's install_callbacks is not a context manager")

    def describe(*args: Any, **kwargs: Any) -> dict[str, str]:
        given = dict(zip(("trigger", "compile_id"), args, strict=False)) | kwargs
        trigger = getattr(given.get("trigger"), "name", None)
        known = {"trigger": trigger, "compile_id": given.get("compile_id")}
        return {key: value.lower() for key, value in known.items() if isinstance(value, str)}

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
