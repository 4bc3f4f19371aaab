"""What every process needs in order to be captured.

`sidetrace run` loads this into every Python, before the program. So it and the modules that it
imports use only what the interpreter has loaded anyway: a script may have its own `token.py`.
"""

import os
import sys

from sidetrace import _children, _dynolog, _exit, _interpreter, _native, _nvtx, _samples
from sidetrace._hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _attach_to_pytorch(torch: object) -> None:
    from sidetrace import _pytorch

    _native.note_instrumented()
    _children.follow_parent()  # operators are no events until a capture asks for them
    _pytorch.attach(torch)


def _attach_to_jax(jax: object) -> None:
    from sidetrace._xla import with_jax

    with_jax.attach(jax)


def _attach_to_torch_xla(torch_xla: object) -> None:
    from sidetrace._xla import with_torch_xla

    with_torch_xla.attach(torch_xla)


def _frameworks() -> "Any":
    from sidetrace import _frameworks

    return _frameworks


def _mark_phases(module: str, phases: "dict[str, str]") -> None:
    purpose = f"Marking the phases in {module}"
    when_imported(module, purpose, lambda found: _frameworks().mark_phases(found, phases))


def _step_on(_: object) -> None:
    loaded = set(sys.modules)
    from sidetrace import _step_on

    for name in sys.modules.keys() - loaded:
        if not name.startswith("sidetrace."):
            del sys.modules[name]
    _step_on.attach()


_built_in = {"atexit", "gc"} - sys.modules.keys()
_native.set_version("python", sys.version.partition(" ")[0])
_exit.attach()
_samples.attach()
_children.link()
_nvtx.claim()
_interpreter.attach()
_dynolog.follow_environment()
for _name in _built_in:
    del sys.modules[_name]
when_imported("torch", "Recording PyTorch", _attach_to_pytorch)
when_imported("jax", "Recording JAX", _attach_to_jax)
when_imported("torch_xla", "Recording torch_xla", _attach_to_torch_xla)
when_imported(
    "vllm.v1.worker.worker_base",
    "Counting vLLM's steps",
    lambda found: _frameworks().count_vllm_steps(found),
)
when_imported(
    "ray._private.function_manager",
    "Listing Ray's actors",
    lambda found: _frameworks().note_ray_actors(found),
)
_mark_phases("transformers.trainer_callback", {"CallbackHandler.call_event": "callbacks"})
_mark_phases(
    "transformers.trainer",
    {"Trainer.evaluate": "evaluation", "Trainer._save_checkpoint": "checkpoint"},
)
for _name in ("lightning.pytorch", "pytorch_lightning"):
    _mark_phases(f"{_name}.loops.evaluation_loop", {"_EvaluationLoop.run": "evaluation"})
    _mark_phases(f"{_name}.trainer.trainer", {"Trainer.save_checkpoint": "checkpoint"})
    _mark_phases(f"{_name}.trainer.call", {"_call_callback_hooks": "callbacks"})
if os.environ.get("SIDETRACE_STEP_ON"):
    when_imported("sys", "Stepping on what --step-on names", _step_on)
