"""Brings out the annotations that PyTorch makes only if it believes that a profiler runs."""

from __future__ import annotations

import functools
from typing import Any

from sidetrace import _native


def show_fast_ranges(torch: Any) -> None:
    kind, autograd = torch._C._profiler._RecordFunctionFast, torch._C._autograd
    fields = "sidetrace", [1], {"key": 1}
    _native.wrap_fast_ranges(
        kind(*fields),
        fields,
        kind.__enter__,
        kind.__exit__,
        autograd._record_function_with_args_enter,
        autograd._record_function_with_args_exit,
    )


def share_profiler_flag(torch: Any) -> None:
    """Inductor and Dynamo read it. It is on while torch.profiler or a capture wants that."""
    profiler = torch.autograd.profiler
    set_flag = profiler._set_is_profiler_enabled

    @functools.wraps(set_flag)
    def set_and_share(enable: bool) -> None:
        set_flag(enable)
        _native.share_profiler_flag(vars(profiler), enable)

    _native.share_profiler_flag(vars(profiler), profiler._is_profiler_enabled)
    profiler._set_is_profiler_enabled = set_and_share
