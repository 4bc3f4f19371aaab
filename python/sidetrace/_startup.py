"""What every process needs in order to be captured.

`sidetrace run` loads this into every Python, before the program. So it and the modules that it
imports use only what the interpreter has loaded anyway: a script may have its own `token.py`.
"""

import sys

from sidetrace import _children, _dynolog, _exit, _interpreter, _native, _nvtx, _samples
from sidetrace._hooks import when_imported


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
