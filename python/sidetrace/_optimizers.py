"""Tells the extension of each step of PyTorch's optimizers."""

from __future__ import annotations

import functools
import sys
from typing import Any

from sidetrace import _after_graph, _memory, _native
from sidetrace._hooks import when_imported


def count_steps(torch: Any) -> None:
    optimizers = sys.modules["torch.optim.optimizer"]
    step_wrapper = optimizers.Optimizer.profile_hook_step(lambda: None).__code__
    count = functools.partial(_native.optimizer_stepped, step_wrapper, _memory.name_tensors)
    is_traced = torch.compiler.is_dynamo_compiling

    def after_step(optimizer: object, *args: object, **kwargs: object) -> None:
        if is_traced():
            _after_graph.defer("optimizer", optimizer)
        else:
            count(optimizer)

    when_imported(
        "torch._dynamo",
        "Counting compiled optimizers' steps",
        lambda dynamo: _after_graph.deliver("optimizer", count),
    )
    optimizers.register_optimizer_step_post_hook(after_step)
