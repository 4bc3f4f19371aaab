"""Builds the add-on: build.py LIBRARY FLAG...

It runs as a process of its own, which finishes even if the job does not wait. It prints "built", or
a reason code, a space and a sentence. Ranks that start together take turns, and only one compiles.
"""

import binascii
import contextlib
import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

# The rest is worth having even if CUDA's or torch.distributed's headers do not compile.
ATTEMPTS = (
    ["-std=c++20"],
    ["-std=c++20", "-UWITH_CUDA_HEADERS"],
    ["-std=c++20", "-UWITH_CUDA_HEADERS", "-UWITH_GROUP_HOOKS"],
    ["-std=c++17", "-UWITH_CUDA_HEADERS", "-UWITH_GROUP_HOOKS"],
)


class BuildError(Exception):
    pass


def find_compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if shutil.which(chosen[0]):
            return chosen
        raise BuildError(
            f"no_compiler The C++ compiler that CXX names, {chosen[0]}, was not found."
        )
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise BuildError(
        "no_compiler No C++ compiler was found to build the PyTorch add-on."
        " Install g++ or clang++, or set CXX."
    )


def checksum(content: bytes) -> bytes:
    return binascii.crc32(content).to_bytes(4, "little")


def is_intact(library: Path) -> bool:
    try:
        content = library.read_bytes()
    except OSError:
        return False
    return len(content) > 4 and content[-4:] == checksum(content[:-4])


def append_checksum(library: Path) -> None:
    """The dynamic loader ignores it. Unsynced, a machine's crash could keep only the rename."""
    with library.open("r+b") as file:
        file.write(checksum(file.read()))
        file.flush()
        os.fsync(file.fileno())


def compile_into(library: Path, command: list[str]) -> None:
    unfinished = library.with_suffix(f".{os.uname().nodename}.{os.getpid()}.tmp")
    log = library.with_suffix(".log")
    with log.open("w") as output:
        for options in ATTEMPTS:
            attempt = [*command, *options, "-o", str(unfinished)]
            print(shlex.join(attempt), file=output, flush=True)
            if subprocess.call(attempt, stdout=output, stderr=output) == 0 and unfinished.exists():
                append_checksum(unfinished)
                unfinished.replace(library)
                return
    raise BuildError(
        f"build_failed The C++ compiler {command[0]} could not build the PyTorch add-on."
        f" Use a supported release of PyTorch, set CXX to one that knows C++20, or see {log}."
    )


def build(library: Path, flags: list[str]) -> None:
    compiler = find_compiler()
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        with contextlib.suppress(OSError):  # without locks each compiles, and one rename wins
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_intact(library):
            compile_into(library, compiler + flags)


def main() -> int:
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # it may outlive the job, whose pipes must close
    try:
        build(Path(sys.argv[1]), sys.argv[2:])
    except BuildError as error:
        print(error, end="")
    except (OSError, ValueError) as error:
        print(
            f"build_failed The add-on could not be built: {error}. Check CXX and SIDETRACE_CACHE."
        )
    else:
        print("built", end="")
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
