"""What the benchmarks share."""

import contextlib
import json
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

SIDETRACE = str(Path(sysconfig.get_path("scripts"), "sidetrace"))
WORKLOAD = [sys.executable, str(Path(__file__).with_name("workload.py"))]
MIB = 2**20

Samples = dict[str, list[float]]


def workload(*arguments: object) -> Any:
    result = subprocess.run([*WORKLOAD, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def build_program(name: str, *flags: str) -> None:
    """One of the C programs here, against the installed library, into the working directory."""
    package = Path(sysconfig.get_path("platlib"), "sidetrace")
    source = Path(__file__).with_name(f"{name}.c")
    library = [str(package / "libsidetrace.so.0"), f"-Wl,-rpath,{package}", "-pthread"]
    headers = [f"-I{package}/include", f"-I{source.parent}"]
    subprocess.run(["cc", "-O2", *headers, source, *library, *flags, "-o", name], check=True)


def time_and_memory(command: Sequence[str], output: IO[bytes] | int) -> tuple[float, float]:
    """Seconds and peak bytes. The peak is watched, since rusage would begin at this process's."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=output) as child:
        peak = 0
        while child.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
            time.sleep(0.002)
    if child.returncode != 0:
        sys.exit(f"{command} failed")
    return time.perf_counter() - began, peak


def show(label: str, values: Sequence[float], scale: float, unit: str) -> float:
    low, middle, high = (scale * each(values) for each in (min, statistics.median, max))
    print(f"  {label:<44}{middle:>10.3f} {unit}  ({low:.3f} to {high:.3f})", flush=True)
    return statistics.median(values)


def judge(target: str, is_met: bool) -> bool:
    print(f"  {'met' if is_met else 'MISSED'}: {target}\n", flush=True)
    return is_met
