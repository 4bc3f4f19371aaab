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

    def __new__(cls, *args: Any, **arguments: Any) -> Any:
        try:
            if cls is profile:
                trial: dict[str, Any] = arguments | {"schedule": None, "with_modules": None}
                _profile.profile(**trial)
        except (TypeError, ValueError) as error:
            message = f"sidetrace: this profiler stays PyTorch's own: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return _original(*args, **arguments)
        return super().__new__(cls)


# Frameworks choose their arguments by the signature.
functools.update_wrapper(profile.__new__, _profile.profile.__init__)


def replace_torch_profiler() -> None:
    """Not in its own module, whose classes refer to the original by that name."""
    torch.profiler.profile = profile  # type: ignore[misc]
