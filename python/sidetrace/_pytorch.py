"""Attaches to PyTorch: its operators, its optimizers' steps and its rank."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from typing import Any

from sidetrace import _addon, _dynamo, _dynolog, _guarded, _memory, _native, _optimizers
from sidetrace._hooks import turn_off, when_imported

_IS_MONITORED = "SIDETRACE_MONITOR" in os.environ
_FOLLOWING_RANK = "Reading the rank from torch.distributed"
_FOLLOWING_GROUPS = "Naming gloo's process groups"


def _follow_rank(groups: Any) -> None:
    def read_rank() -> None:
        try:
            if not groups.is_initialized():
                return
            group = groups.group.WORLD
            _native.set_rank(group.rank(), group.size(), str(groups.get_backend(group)))
        except Exception as error:  # the launcher's RANK still serves
            turn_off(_FOLLOWING_RANK, error)
        with contextlib.suppress(OSError):
            if _dynolog.is_started():
                _dynolog.start_dynolog()

    set_default_group = groups._update_default_pg  # PyTorch has no hook for this

    @functools.wraps(set_default_group)
    def set_and_read(*args: Any, **kwargs: Any) -> Any:
        result = set_default_group(*args, **kwargs)
        read_rank()
        return result

    groups._update_default_pg = set_and_read
    read_rank()


def _follow_groups(groups: Any) -> None:
    register = groups._register_process_group  # PyTorch's registry cannot be listed
    existing = list(groups._world.pg_names.values())

    @functools.wraps(register)
    def register_and_note(*args: Any, **kwargs: Any) -> Any:
        result = register(*args, **kwargs)
        try:
            _native.note_group(args[0])
            if _IS_MONITORED:
                _native.time_collectives()
        except Exception as error:
            turn_off(_FOLLOWING_GROUPS, error)
        return result

    for name in existing:
        _native.note_group(name)
    groups._register_process_group = register_and_note


def _time_data(loaders: Any) -> None:
    kind = loaders._BaseDataLoaderIter
    fetch = kind.__next__

    @functools.wraps(fetch)
    def fetch_and_time(self: object) -> object:
        began = time.monotonic_ns()
        try:
            return fetch(self)
        finally:
            _native.account(_native.STEP_DATA, time.monotonic_ns() - began)

    kind.__next__ = fetch_and_time


def _observe_operators(torch: Any) -> None:
    def probe() -> None:
        """As aten.h describes it."""
        tensor = torch.empty_strided((2, 3), (1, 2), dtype=torch.int16, device="cpu")
        inputs, autograd = (tensor, 2.5, 7, True, [tensor], 1 + 2j), torch._C._autograd
        handle = autograd._record_function_with_args_enter("sidetrace", *inputs)
        autograd._record_function_with_args_exit(handle)

    release = str(torch.__version__)
    is_recent = tuple(map(int, release.split(".")[:2])) >= (2, 4)
    library = os.fsencode(torch._C.__file__) if is_recent else None
    if getattr(torch.__spec__, "_initializing", False):
        _native.add_pytorch(release, library, probe)
        return
    # By now this thread may be under a profiler or a tracer, which must not see the probe.
    thread = threading.Thread(target=_native.add_pytorch, args=(release, library, probe))
    thread.start()
    thread.join()


def _plan_addon(torch: Any) -> None:
    library, command = _addon.plan(torch)
    environment = [key + b"=" + value for key, value in os.environb.items()]
    hold, release = (functools.partial(_native.hold_loader, is_held) for is_held in (True, False))
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release)
    _native.plan_addon(os.fsencode(library), list(map(os.fsencode, command)), environment)


def _note_versions(torch: Any) -> None:
    """These are fixed when PyTorch is built, so asking initialises nothing."""
    versions = {
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "rocm": getattr(torch.version, "rocm", None) or torch.version.hip,
    }
    with contextlib.suppress(Exception):  # a build without NCCL
        versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    for name, number in versions.items():
        if number:
            _native.set_version(name, str(number))


def _replace_profiler(torch: Any) -> None:
    from sidetrace.torch._replace import replace_torch_profiler

    replace_torch_profiler()


def attach(torch: Any) -> None:
    when_imported("torch", "Reading PyTorch's versions", _note_versions)
    when_imported("torch", "Showing _RecordFunctionFast", _guarded.show_fast_ranges)
    when_imported("torch", "Showing Inductor's and Dynamo's events", _guarded.share_profiler_flag)
    when_imported("torch", "Building the add-on for memory and collectives", _plan_addon)
    when_imported("torch", "Recording operators", _observe_operators)
    when_imported("torch", "Following memory from the start", _memory.follow)
    when_imported("torch", "Counting optimizers' steps", _optimizers.count_steps)
    if "1" in map(os.environ.get, ("SIDETRACE_REPLACE_TORCH_PROFILER", "SIDETRACE_DEFER_EXPORTS")):
        when_imported("torch", "Replacing torch.profiler", _replace_profiler)
    if _IS_MONITORED:
        when_imported("torch.utils.data.dataloader", "Timing the wait for data", _time_data)
    when_imported("torch._dynamo", "Showing compilations", _dynamo.show_compilations)
    when_imported("torch._dynamo", _dynamo.NAMING, _dynamo.name_compilations)
    when_imported("torch._dynamo", "Keeping compiled graphs whole", _dynamo.keep_graphs_whole)
    when_imported("torch.distributed.distributed_c10d", _FOLLOWING_RANK, _follow_rank)
    when_imported("torch.distributed.distributed_c10d", _FOLLOWING_GROUPS, _follow_groups)
