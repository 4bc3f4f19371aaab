"""What `sidetrace run` adds to the start and exit of a Python that does nothing."""

import statistics
import subprocess
import sys
import time

from reporting import SIDETRACE, judge, show

ROUNDS = 100
PYTHON = [sys.executable, "-c", "pass"]
TARGET_SECONDS = 0.010


def seconds_of(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - began


def measure() -> bool:
    commands = {"alone": PYTHON, "under `sidetrace run`": [SIDETRACE, "run", "--", *PYTHON]}
    rounds = [[seconds_of(command) for command in commands.values()] for _ in range(ROUNDS)]
    print("A Python that does nothing")
    for name, seconds in zip(commands, zip(*rounds, strict=True), strict=True):
        show(name, seconds, 1e3, "ms")
    added = statistics.median(under - alone for alone, under in rounds)
    return judge(f"at most 10 ms more ({1e3 * added:.1f})", added <= TARGET_SECONDS)
