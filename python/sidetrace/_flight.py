"""The flight recorder."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, TypedDict

from sidetrace import _native
from sidetrace._capture import Capture
from sidetrace._exit import finish_with_worker
from sidetrace._process import c_string
from sidetrace._request import Activities, encode

if TYPE_CHECKING:
    from datetime import timedelta

    from typing_extensions import Unpack


class FlightOptions(TypedDict, total=False):
    """Times are seconds and sizes are bytes, or strings such as "60s" and "64MB"."""

    on_slow_step: float | str | timedelta | None  # also a factor, such as "3x"
    on_hang: float | str | timedelta | None
    on_memory: int | str | None  # also a part of the limit, such as "90%"
    memory: bool | None
    ring_size: int | str | None
    activities: Activities | None
    shapes: bool | None
    sample_rate: int | str | None  # in Hz, or "off"
    output: str | os.PathLike[str] | None
    cooldown: float | str | timedelta | None
    max_files: int | None
    max_bytes: int | str | None


def start_flight(**options: Unpack[FlightOptions]) -> None:
    """Keep the recent past in a ring from now on. Waits until the sources record."""
    finish_with_worker()
    _native.start_flight(
        encode({key: value for key, value in options.items() if value is not None})
    )


def stop_flight() -> None:
    """Turn the flight recorder off. Its ring keeps what it has."""
    _native.stop_flight()


def snapshot(reason: str = "") -> Capture:
    """Save the flight recorder's ring, also on the job's other ranks, and return at once."""
    return Capture(_native.snapshot(c_string(str(reason))))
