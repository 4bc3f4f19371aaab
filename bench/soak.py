"""Captures a training job 1,000 times. Nothing may grow, and no loss may change by a bit."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reporting import MIB, SIDETRACE, WORKLOAD, judge

CAPTURES = 1000
SAMPLE_EVERY = 10
MOST_GROWTH = 2 * MIB

# The outcome that each must have, and its flags. The job itself writes the detached ones.
REQUESTS = [
    ("complete", "--steps 2 -o t.json"),
    ("complete", "--duration 20ms -o t.json.gz"),
    ("complete", "--steps 1 --warmup-steps 1 --detach -o t.json.gz"),
    ("truncated", "--steps 50 --max-size 8KiB -o t.json"),
    ("cancelled", "--until-stopped --detach -o t.json"),
]


def command(*words: str) -> str:
    return subprocess.run([SIDETRACE, *words], capture_output=True, text=True).stdout


def capture(expected: str, flags: str) -> None:
    command("capture", *flags.split())
    if expected == "cancelled":
        command("toggle", "off", "cpu_op")
        command("cancel")
    while (status := json.loads(command("status", "--json")))["stage"] != "idle":
        time.sleep(0.005)
    if status["capture"]["outcome"] != expected:
        sys.exit(f"capture {flags}: {status['capture']}")


def sample(pid: int) -> tuple[int, ...]:
    """Memory, descriptors, threads and mappings: the least of a few looks, since the thread and
    connection of the last request may still be ending."""
    process = Path(f"/proc/{pid}")
    looks = []
    for _ in range(3):
        time.sleep(0.01)
        pages = int((process / "statm").read_text().split()[1])
        counts = [len(os.listdir(process / directory)) for directory in ("fd", "task")]
        mappings = (process / "maps").read_text().count("\n")
        looks.append((pages * os.sysconf("SC_PAGE_SIZE"), *counts, mappings))
    return tuple(map(min, zip(*looks, strict=True)))


def main() -> int:
    subprocess.run([SIDETRACE, "doctor"], check=True)
    samples = []
    training = [SIDETRACE, "run", "--", *WORKLOAD, "losses", "profiled"]
    pipe = subprocess.PIPE
    # The job logs each cancel that nobody waits for.
    with subprocess.Popen(training, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as job:
        assert job.stdout
        job.stdout.readline()
        for number, request in zip(range(CAPTURES), itertools.cycle(REQUESTS)):
            capture(*request)
            if number % SAMPLE_EVERY == 0:
                samples.append(sample(job.pid))
    profiled = Path("profiled").read_text().splitlines()
    subprocess.run([*WORKLOAD, "losses", "plain", str(len(profiled))], check=True)

    tenth = len(samples) // 10
    early, late = (
        [statistics.median(column) for column in zip(*part, strict=True)]
        for part in (samples[tenth : 2 * tenth], samples[-tenth:])
    )
    print(f"{CAPTURES:,} captures over {len(profiled):,} steps: the second tenth, then the last")
    print(f"  memory       {early[0] / MIB:.1f} -> {late[0] / MIB:.1f} MiB")
    for column, name in enumerate(("descriptors", "threads", "mappings"), 1):
        print(f"  {name:<12} {early[column]:.0f} -> {late[column]:.0f}")
    is_flat = (
        late[0] - early[0] < MOST_GROWTH and late[1:3] == early[1:3] and late[3] < early[3] + 10
    )
    met = judge("memory, descriptors, threads and mappings are flat", is_flat)
    is_same = profiled == Path("plain").read_text().splitlines() and len(set(profiled)) > CAPTURES
    met &= judge("the losses equal an unprofiled run's, bit for bit", is_same)
    return 0 if met and job.returncode == 0 else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["SIDETRACE_DIR"] = directory
        sys.exit(main())
