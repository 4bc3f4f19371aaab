"""Runs the benchmarks, or those that are named, and fails if a target is missed.

NAME:PART runs only the function measure_PART of a benchmark.
"""

import importlib
import os
import subprocess
import sys
import tempfile

from reporting import SIDETRACE

BENCHMARKS = (
    "spans",
    "overhead",
    "samples",
    "distilgpt2",
    "ends",
    "xla",
    "latency",
    "startup",
    "gpu_decoding",
    "ranks",
    "reduce",
    "summary",
    "flight",
    "monitor",
    "history",
)


def measure(name: str) -> bool:
    module, _, part = name.partition(":")
    function = getattr(importlib.import_module(module), f"measure_{part}" if part else "measure")
    # PyTorch looks for libcuda in the working directory, and would find another benchmark's fake.
    os.chdir(tempfile.mkdtemp(dir=os.environ["SIDETRACE_DIR"]))
    return bool(function())


def main(names: list[str]) -> int:
    if unknown := {name.partition(":")[0] for name in names} - set(BENCHMARKS):
        sys.exit(f"no such benchmark: {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}")
    subprocess.run([SIDETRACE, "doctor"], check=True)  # builds the add-on
    print("\nMedians, with the range.\n")
    results = [measure(name) for name in names or BENCHMARKS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["SIDETRACE_DIR"] = directory
        sys.exit(main(sys.argv[1:]))
