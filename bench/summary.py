"""`sidetrace summary` of Kineto's JSON: against its peers, by size, and of many files.

HolisticTraceAnalysis needs minutes and many gigabytes for the largest file, so it is given a
smaller one. `summary:parsers` runs only the comparison with simdjson and gzip.
"""

import importlib
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import kineto_file
from reporting import MIB, SIDETRACE, judge, show, time_and_memory

MB = 10**6
COMPARED_MB = 100
SIZES_MB = (125, 250, 500, 1000)
VIEW_SIZES_MB = (100, 1000)
VIEWS = ("phase", "line", "operator", "module", "idle", "collective", "critical-path")
FILES = 8
FILE_MB = 50
ROUNDS = 3
PARSED_MB = 260
PARSED_ROUNDS = 9
# In a new process, as `summary` is, but without Python's start.
SIMDJSON = """
import simdjson, sys, time
began = time.perf_counter()
document = simdjson.Parser().load(sys.argv[1])
print(time.perf_counter() - began)
"""


def summarise(label: str, *paths: Path | str) -> tuple[float, float]:
    command = [SIDETRACE, "summary", *map(str, paths)]
    runs = [time_and_memory(command, subprocess.DEVNULL) for _ in range(ROUNDS)]
    seconds, peaks = zip(*runs, strict=True)
    return show(label, seconds, 1, "s"), statistics.median(peaks)


def load_in_peer(directory: str) -> None:
    """Prints the seconds of the loading alone, and the peak bytes of its largest process."""
    analysis = importlib.import_module("hta.trace_analysis")
    began = time.perf_counter()
    analysis.TraceAnalysis(trace_dir=directory)
    seconds = time.perf_counter() - began
    own_kib = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    workers_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(seconds, 1024 * max(own_kib, workers_kib))


def compare_with_peer(trace: Path) -> bool:
    print(f"A {COMPARED_MB} MB Kineto trace")
    kineto_file.write(trace, COMPARED_MB * MB)
    seconds, peak = summarise("sidetrace summary", trace)
    show("its peak memory", [peak], 1 / MIB, "MiB")
    peer = subprocess.run([sys.executable, __file__, trace.parent], capture_output=True, text=True)
    if peer.returncode != 0:
        sys.exit(peer.stderr)
    peer_seconds, peer_peak = map(float, peer.stdout.split()[-2:])
    show("HolisticTraceAnalysis, loading only", [peer_seconds], 1, "s")
    show("its peak memory", [peer_peak], 1 / MIB, "MiB")
    return judge(
        f"20 times as fast ({peer_seconds / seconds:.0f}), "
        f"in a tenth of the memory (1/{peer_peak / peak:.0f})",
        peer_seconds >= 20 * seconds and peer_peak >= 10 * peak,
    )


def seconds_of(*command: Path | str) -> float:
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def seconds_in_simdjson(trace: Path) -> float:
    return float(subprocess.check_output([sys.executable, "-c", SIMDJSON, trace]))


def race(trace: Path, peer: str, time_peer: Callable[[], float], wanted: float) -> bool:
    rounds = [(seconds_of(SIDETRACE, "summary", trace), time_peer()) for _ in range(PARSED_ROUNDS)]
    ours, theirs = zip(*rounds, strict=True)
    seconds = show("sidetrace summary", ours, 1, "s")
    gain = show(peer, theirs, 1, "s") / seconds
    return judge(f"{wanted} times as fast ({gain:.1f})", gain >= wanted)


def measure_parsers() -> bool:
    trace, packed = Path("parsed.json"), Path("parsed.json.gz")
    print(f"A {PARSED_MB} MB Kineto trace on {len(os.sched_getaffinity(0))} cores")
    kineto_file.write(trace, PARSED_MB * MB)
    os.sync()  # or writing it back takes a core
    results = [race(trace, "simdjson, loading only", lambda: seconds_in_simdjson(trace), 3)]
    print("The same, gzipped")
    subprocess.run(["gzip", trace], check=True)
    results.append(race(packed, "gzip -t", lambda: seconds_of("gzip", "-t", packed), 1.5))
    packed.unlink()
    return all(results)


def measure_growth(trace: Path) -> bool:
    print("Summaries by size")
    seconds_per_mb = []
    for size in SIZES_MB:
        kineto_file.write(trace, size * MB)
        seconds, peak = summarise(f"{size} MB", trace)
        show("  peak memory", [peak], 1 / MIB, "MiB")
        seconds_per_mb.append(seconds / size)
    trace.unlink()
    growth = seconds_per_mb[-1] / seconds_per_mb[0]
    return judge(f"a byte of the largest costs under 1.3 of the least ({growth:.2f})", growth < 1.3)


def measure_views(trace: Path) -> bool:
    print("Views by size")
    costs: dict[str, list[tuple[float, float]]] = {view: [] for view in VIEWS}
    for size in VIEW_SIZES_MB:
        kineto_file.write(trace, size * MB, has_details=True)
        for view, each in costs.items():
            seconds, peak = summarise(f"{size} MB by {view}", trace, "--by", view)
            show("  peak memory", [peak], 1 / MIB, "MiB")
            each.append((seconds / size, peak / size))
    trace.unlink()
    growth = max(
        b / a for small, large in costs.values() for a, b in zip(small, large, strict=True)
    )
    return judge(f"in any view, a byte of the larger costs under 1.3 ({growth:.2f})", growth < 1.3)


def measure_many(directory: Path) -> bool:
    cores = min(len(os.sched_getaffinity(0)), FILES)
    print(f"{FILES} ranks of {FILE_MB} MB on {cores} cores")
    traces = [directory / f"rank{rank}.json" for rank in range(FILES)]
    for rank, trace in enumerate(traces):
        kineto_file.write(trace, FILE_MB * MB, rank)
    processors = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(processors)})  # or the one file would use them all
    one = summarise("one, on one core", traces[0])[0]
    os.sched_setaffinity(0, processors)
    gain = FILES * one / summarise("all", *traces)[0]
    wanted = 0.7 * min(cores, 4)  # beyond that, memory sets the pace
    return judge(f"{wanted:.1f} times as fast as on one core ({gain:.1f})", gain >= wanted)


def measure() -> bool:
    directory = Path("summarised")
    directory.mkdir()
    trace = directory / "trace.json"
    results = [compare_with_peer(trace), measure_growth(trace), measure_views(trace)]
    results += [measure_parsers(), measure_many(directory)]
    shutil.rmtree(directory)
    return all(results)


if __name__ == "__main__":
    load_in_peer(sys.argv[1])
