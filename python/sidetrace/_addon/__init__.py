"""Where the add-on for this build of PyTorch is cached, and how to build it."""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path
from typing import Any

from sidetrace import _native

_HERE = Path(__file__).parent
_PACKAGE = _HERE.parent


def _can_hold_files(directory: Path) -> bool:
    existing = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    return existing.is_dir() and os.access(existing, os.W_OK)


def _cache_directory(name: str) -> Path:
    if chosen := os.environ.get("SIDETRACE_CACHE"):
        return Path(chosen).absolute()
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sidetrace")
    if usual.is_absolute() and (
        _can_hold_files(usual) or _native.is_addon_intact(bytes(usual / name))
    ):
        return usual
    # Code is loaded from here, so it has to be this user's alone.
    private = Path(f"/tmp/sidetrace-{os.geteuid()}")
    try:
        private.mkdir(mode=0o700, exist_ok=True)
        status = private.lstat()
    except OSError:
        return usual
    return private if status.st_uid == os.geteuid() and status.st_mode & 0o077 == 0 else usual


def _cuda_flags(torch: Any, root: Path) -> list[str]:
    """For CUDA's headers. NVIDIA's packages lack some, but Triton's has them all."""
    directories = (
        root.parent / "triton/backends/nvidia/include",
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"),
    )
    for directory in directories if torch.version.cuda else ():
        if os.path.exists(directory / "cuda_runtime_api.h"):
            return ["-DWITH_CUDA_HEADERS", "-isystem", str(directory)]
    return []


def _allocator_flags(root: Path) -> list[str]:
    header = root / "include/c10/core/CachingDeviceAllocator.h"
    is_there = header.exists() and b"getDeviceAllocator" in header.read_bytes()
    return ["-DWITH_DEVICE_ALLOCATOR"] if is_there else []


def _group_flags(torch: Any, root: Path) -> list[str]:
    has_hooks = os.path.exists(root / "include/torch/csrc/distributed/c10d/Hooks.hpp")
    return ["-DWITH_GROUP_HOOKS"] if has_hooks and hasattr(torch._C, "_c10d_init") else []


def plan(torch: Any) -> tuple[Path, list[str]]:
    """The add-on's path, and the command that builds it there."""
    root = Path(torch.__file__).parent
    abi = int(torch.compiled_with_cxx11_abi())
    core = root / "lib" / "libtorch_cpu.so"
    cuda = _cuda_flags(torch, root)
    build = [
        torch.__version__,
        torch.version.git_version,
        abi,
        bool(cuda),
        core.exists() and core.stat().st_size,
    ]
    digest = hashlib.sha256(repr([*build, os.uname().machine, os.environ.get("CXX")]).encode())
    for source in sorted([*_HERE.glob("*.cpp"), *_HERE.glob("*.h"), *_PACKAGE.glob("include/*.h")]):
        digest.update(source.read_bytes())
    name = f"addon-{digest.hexdigest()[:20]}.so"
    library = _cache_directory(name) / name
    flags = [
        str(_HERE / "addon.cpp"),
        *("-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
        "-DNDEBUG",  # as in PyTorch's releases; without it RecordFunction has another layout
        f"-D_GLIBCXX_USE_CXX11_ABI={abi}",
        *("-isystem", str(root / "include"), "-I", str(_PACKAGE / "include")),
        *cuda,
        *_allocator_flags(root),
        *_group_flags(torch, root),
        *("-L", str(root / "lib"), "-ltorch_cpu", "-lc10", str(_PACKAGE / "libsidetrace.so.0")),
    ]
    return library, [sys.executable, "-I", "-S", str(_HERE / "build.py"), str(library), *flags]
