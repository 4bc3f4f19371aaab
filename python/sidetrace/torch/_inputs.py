"""An operator's inputs, from the arguments of its event in the trace."""

from __future__ import annotations

import contextlib
import json
from typing import Any

# The other arguments of an operator are its keywords.
_NOT_KEYWORDS = {
    "Input Dims",
    "Input Strides",
    "Input type",
    "Concrete Inputs",
    "Fwd thread id",
    "flops",
}


def read_arguments(text: str) -> dict[str, Any]:
    """Of an object that call_arguments.c wrote."""
    arguments: dict[str, Any] = json.loads(text)
    for key, value in arguments.items():
        if isinstance(value, list):
            try:
                arguments[key] = json.loads(value[0])
            except ValueError:
                arguments[key] = value[0]
    return arguments


def keywords_in(arguments: dict[str, Any]) -> dict[str, Any]:
    if arguments.keys() & {"Collective name", "Process Group Name"}:  # the rest describes that
        return {}
    return {key: value for key, value in arguments.items() if key not in _NOT_KEYWORDS}


def concrete_value(text: str) -> Any:
    """A scalar or a list of them. None for a tensor, and for whatever else has no text."""
    if text.startswith("["):
        return [concrete_value(item) for item in text[1:-1].split(", ")] if text != "[]" else []
    if text in ("True", "False"):
        return text == "True"
    for kind in (int, float, complex):
        with contextlib.suppress(ValueError):
            return kind(text)
    return None
