"""Tells which of PyTorch's blocks are parameters, gradients and optimizers' state."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from sidetrace import _native
from sidetrace._hooks import problems, turn_off

_NAMING = "Telling parameters from other memory"
_PARAMETERS, _GRADIENTS, _STATE = 1, 2, 3  # as in enum memory_kind
_optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _name(kind: int, values: list[Any], are_all: bool) -> None:
    tensor = sys.modules["torch"].Tensor
    tensors = [getattr(each, "_local_tensor", each) for each in values if isinstance(each, tensor)]
    _native.name_tensors(kind, [each._cdata for each in tensors], are_all)


def _describe_gpus(cuda: Any) -> None:
    for index in range(cuda.device_count()):
        _native.set_gpu_limit(index, cuda.get_device_properties(index).total_memory)


def name_tensors(optimizer: object, ends_step: bool) -> None:
    """Call it after an optimizer's step, while memory is watched.

    A job may have an optimizer for each parameter, so the others are looked at only once a step.
    """
    if _NAMING in problems:
        return
    try:
        torch = sys.modules["torch"]
        _optimizers[id(optimizer)] = optimizer
        known: list[Any] = list(_optimizers.values()) if ends_step else [optimizer]
        with torch._C.DisableTorchFunction():
            weights = [p for each in known for group in each.param_groups for p in group["params"]]
            states = [one for each in known for one in each.state.values() if isinstance(one, dict)]
            _name(_PARAMETERS, weights, ends_step)
            _name(_GRADIENTS, [each.grad for each in weights if each.is_leaf], ends_step)
            _name(_STATE, [value for one in states for value in one.values()], ends_step)
        if ends_step and torch.cuda.is_initialized():
            _describe_gpus(torch.cuda)
    except Exception as error:
        turn_off(_NAMING, error)


def follow(torch: Any) -> None:
    """For the flight recorder, which wants blocks from the job's start, and CUDA's from its own."""

    def follow_cuda() -> None:
        try:
            if _native.watches_memory():
                _native.refresh_memory()
                _describe_gpus(torch.cuda)
        except Exception as error:
            turn_off("Following CUDA's memory from its start", error)

    _native.refresh_memory()
    if torch.version.cuda or torch.version.hip:
        torch.cuda._lazy_call(follow_cuda)
