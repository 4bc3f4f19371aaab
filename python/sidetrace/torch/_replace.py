"""`sidetrace run --replace-torch-profiler`: for code whose imports the user cannot change."""

from __future__ import annotations

import functools
import os
import warnings
from typing import Any

import torch

from sidetrace.torch import _profile

_original: Any = torch.profiler.profile


class profile(_profile.profile):
    """A job must not die of an argument that only torch.profiler takes."""

    _defers_exports = os.environ.get("SIDETRACE_DEFER_EXPORTS") == "1"

    @functools.wraps(_profile.profile.__init__)  # frameworks choose arguments by the signature
    def __new__(cls, *args: Any, **arguments: Any) -> Any:  # type: ignore[misc]
        try:
            if cls is profile:
                _profile.profile(**(arguments | {"schedule": None, "with_modules": None}))
        except (TypeError, ValueError) as error:
            message = f"sidetrace: this profiler stays PyTorch's own: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return _original(*args, **arguments)
        return super().__new__(cls)


def replace_torch_profiler() -> None:
    """Not in its own module, whose classes refer to the original by that name."""
    torch.profiler.profile = profile  # type: ignore[misc, assignment]
