"""Turns Python values into the text of a request's fields, which the C library checks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from datetime import datetime, timedelta

Activities = str | Iterable[str]


class Request(TypedDict, total=False):
    """Times are seconds and sizes are bytes, or strings such as "500ms" and "64MB"."""

    steps: int | None
    duration: float | str | timedelta | None
    start_step: int | None
    align: int | None
    start_at: float | str | datetime | None
    delay: float | str | timedelta | None
    warmup_steps: int | None
    warmup: float | str | timedelta | None
    step_timeout: float | str | timedelta | None
    activities: Activities | None
    shapes: bool | None
    stacks: bool | None
    memory: bool | None
    flops: bool | None
    sample_rate: int | str | None  # in Hz, or "off"
    output: str | bytes | os.PathLike[str] | os.PathLike[bytes] | None
    buffer_size: int | str | None
    max_size: int | str | None
    last: float | str | timedelta | None
    last_steps: int | None
    config: str | bytes | os.PathLike[str] | None  # Kineto's text, or the Path of a file with it


def activity_list(activities: Activities) -> str:
    names = list(activities) if isinstance(activities, Iterable) else [activities]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"activities: expected a name or a list of names, not {activities!r}")
    return activities if isinstance(activities, str) else ",".join(names)


def _config_text(config: object) -> str | bytes:
    if isinstance(config, os.PathLike):
        with open(config, "rb") as file:
            return file.read()
    if not isinstance(config, str | bytes):
        raise ValueError(f"config: expected Kineto's text or a Path, not {config!r}")
    if isinstance(config, str) and config.strip() and not set(config) & set("=#\r\n"):
        raise ValueError(f"config: line 1: {config!r} is not KEY=VALUE; give a file as a Path")
    return config


def _text_of(field: str, value: Any) -> str | bytes:
    if field == "activities":
        return activity_list(value)
    if field == "config":
        return _config_text(value)
    if field == "output":
        if not isinstance(value, str | bytes | os.PathLike):
            raise ValueError(f"output: expected a path, not {value!r}")
        return os.fsencode(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if hasattr(value, "total_seconds"):
        return str(value.total_seconds())
    if hasattr(value, "timestamp"):
        return str(value.timestamp())
    return str(value)


def encode(request: Mapping[str, object]) -> dict[str, bytes]:
    fields = {}
    for field, value in request.items():
        if value is None and field in Request.__annotations__:
            continue
        fields[field] = os.fsencode(_text_of(field, False if value is None else value))
        if b"\0" in fields[field]:
            raise ValueError(f"{field}: the value holds a NUL")
    return fields
