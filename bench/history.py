"""A generated week of history: its size, the time to read it, and the writer's memory."""

import json
import subprocess
from pathlib import Path

from reporting import MIB, SIDETRACE, judge, show, time_and_memory

ROOT = Path(__file__).parents[1]
RANKS, STEPS, SLOW_STEP, SLOW_RANK = 8, 6_000_000, 4_000_000, 5


def build_generator() -> None:
    """The writer is the command's, and not in the library."""
    base = [ROOT / f"src/base/{name}.c" for name in ("buffer", "files", "protobuf", "proto_reader")]
    base += [ROOT / "src/base/error.c", ROOT / "src/base/escape.c"]
    writer = [ROOT / f"tools/history/{name}.c" for name in ("row", "file", "writer")]
    flags = ["-O2", "-D_GNU_SOURCE", *(f"-I{ROOT / each}" for each in ("include", "src", "tools"))]
    sources = [ROOT / "bench/history_steps.c", *writer, *base]
    subprocess.run(["cc", *flags, *map(str, sources), "-lz", "-o", "history_steps"], check=True)


def generate(directory: str, ranks: int, steps: int) -> list[int]:
    """Gives the writer's peak bytes after each tenth."""
    Path(directory).mkdir()
    words = ["./history_steps", directory, "node", *map(str, (ranks, steps, SLOW_STEP, SLOW_RANK))]
    return [1024 * int(peak) for peak in subprocess.check_output(words).split()]


def measure() -> bool:
    print(f"A history of {STEPS:,} steps on each of {RANKS} ranks")
    build_generator()
    generate("week", RANKS, STEPS)
    size = show("on disk", [sum(f.stat().st_size for f in Path("week").iterdir())], 1e-6, "MB")
    seconds = []
    for words in (["summary", "week"], ["report", "week", "-o", "week.html"]):
        runs = [time_and_memory([SIDETRACE, *words], subprocess.DEVNULL) for _ in range(3)]
        seconds.append(show(words[0], [each[0] for each in runs], 1, "s"))
        show(f"{words[0]}, peak memory", [each[1] for each in runs], 1 / MIB, "MiB")
    summary = json.loads(subprocess.check_output([SIDETRACE, "summary", "week", "--json"]))
    found = [
        (abs(change["step"] - SLOW_STEP) <= change["within_steps"], change["ranks"], change["part"])
        for change in summary["changes"]
    ]
    peaks = generate("long", 1, 10_000_000)
    show("the writer's peak after 1 million steps", peaks[:1], 1 / MIB, "MiB")
    show("the writer's peak after 10 million steps", peaks[-1:], 1 / MIB, "MiB")
    return all(
        [
            judge("under 200 MB", size < 200e6),
            judge("summary and report each under 5 s", max(seconds) < 5),
            judge("the planted change, and no other", found == [(True, [SLOW_RANK], "data")]),
            judge("memory grows by less than 2 MiB", peaks[-1] - peaks[0] < 2 * MIB),
        ]
    )
