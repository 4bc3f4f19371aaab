"""The end of a large capture: the waits, the memory and the bytes, beside torch.profiler's."""

import math
import os
import sys

from reporting import MIB, Samples, judge, show, workload

EVENTS = 800_000
ROUNDS = 3
# The profiler, the multiple of EVENTS, and the file.
CASES = {
    "torch.profiler": ("torch", 1, "trace.json"),
    "sidetrace": ("sidetrace", 1, "trace.json"),
    "sidetrace, 10 times the events": ("sidetrace", 10, "trace.json"),
    "torch.profiler, gzipped": ("torch", 1, "trace.json.gz"),
    "sidetrace, gzipped": ("sidetrace", 1, "trace.json.gz"),
    "sidetrace, journal": ("sidetrace", 1, "trace.sidetrace"),
    "sidetrace, Perfetto": ("sidetrace", 1, "trace.pftrace"),
}


def measure_ends(steps: int) -> dict[str, Samples]:
    """The rounds are interleaved, so that a slow spell of the machine hits every row."""
    samples: dict[str, Samples] = {name: {} for name in CASES}
    for number in range(ROUNDS):
        print(f"round {number + 1} of {ROUNDS}", file=sys.stderr)
        for name, (profiler, multiple, output) in CASES.items():
            figures = workload(profiler, multiple * steps, output)
            figures["bytes"] = os.path.getsize(output) / figures["events"]
            for key, value in figures.items():
                samples[name].setdefault(key, []).append(value)
            os.remove(output)
    return samples


def measure() -> bool:
    per_step = workload("probe", "trace.json")["events_per_step"]
    ends = measure_ends(math.ceil(EVENTS / per_step))

    def show_cases(title: str, key: str, scale: float, unit: str) -> list[float]:
        print(title)
        return [show(name, samples[key], scale, unit) for name, samples in ends.items()]

    title = f"Training thread blocked at the end of {ends['sidetrace']['events'][0]:,} events"
    theirs, ours, tenfold, *_ = show_cases(title, "blocked", 1e3, "ms")
    met = judge(
        f"at least 10,000 times less ({theirs / ours:,.0f}), and under 3 times as long"
        f" at 10 times the size ({tenfold / ours:.2f})",
        theirs / max(ours, tenfold) >= 10_000 and tenfold / ours < 3,
    )
    theirs, ours, _, their_gzip, our_gzip, *_ = show_cases(
        "Until the file is whole", "written", 1, "s"
    )
    met &= judge(f"JSON 30 times faster ({theirs / ours:.1f})", theirs >= 30 * ours)
    met &= judge(
        f"gzipped 10 times faster ({their_gzip / our_gzip:.1f})", their_gzip >= 10 * our_gzip
    )
    *_, journal, perfetto = show_cases("Bytes per event", "bytes", 1, "B")
    met &= judge("at most 12 in the journal, and 40 for Perfetto", journal <= 12 and perfetto <= 40)
    show_cases("Extra peak memory of the job, writing included", "memory", 1 / MIB, "MiB")
    peak = max(max(ends[name]["memory"]) for name in ends if name.startswith("sidetrace"))
    return met & judge("under 64 MiB in every run", peak < 64 * MIB)
