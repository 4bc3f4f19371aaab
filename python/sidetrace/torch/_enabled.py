"""Makes PyTorch say that a profiler is enabled during a cycle, as torch.profiler does."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from sidetrace import _native

_autograd: Any = torch.autograd
_real: Callable[[], bool] = _autograd._profiler_enabled


def _during_cycle() -> bool:
    """PyTorch's own callers, such as RPC, would go on to use a profiler that is not there."""
    if torch.compiler.is_compiling():
        return _real()
    return _real() or not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")


def set_enabled(is_on: bool) -> None:
    _autograd._profiler_enabled = _during_cycle if is_on else _real


def lower_flag() -> None:
    """The source does so when it stops, but the job does not wait for that."""
    _native.lower_profiler_flag()
