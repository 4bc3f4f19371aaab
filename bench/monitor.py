"""What history and metrics cost a job, and whether its triggers fire when they should."""

import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from reporting import SIDETRACE, judge, show

COST_STEPS, COST_RUNS = 1000, 3
SLOWED_STEPS, STEADY_STEPS = 1000, 20_000


def monitor_seconds() -> float:
    """The CPU time of all threads of this job's monitor, if it has one."""
    for name in Path("/proc").glob("[0-9]*/comm"):
        try:
            pid = int(name.parent.name)
            if name.read_text() == "sidetrace-watch\n" and os.getsid(pid) == os.getsid(0):
                return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid gives it
        except OSError:
            continue
    return 0


def cost_job() -> None:
    """The record is published inside `sidetrace.step`, which is timed with cold caches."""
    import sidetrace
    from workload import make_step

    step = make_step()
    sidetrace.step()
    print(flush=True)
    calls, background, began = [], monitor_seconds(), time.thread_time()
    for _ in range(COST_STEPS):
        step()
        before = time.perf_counter()
        sidetrace.step()
        calls.append(time.perf_counter() - before)
    each = (time.thread_time() - began) / COST_STEPS
    background = (monitor_seconds() - background) / COST_STEPS
    print(json.dumps([each, statistics.median(calls), background]))


def cost(is_monitored: bool) -> list[float]:
    """A scraper asks once a second, which is 15 times as often as Prometheus usually does."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--history", "history", "--metrics", str(port)] if is_monitored else []
    command = [SIDETRACE, "run", *options, sys.executable, __file__, "cost"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as job:
        assert job.stdout
        job.stdout.readline()
        while is_monitored and job.poll() is None:
            try:
                opener.open(f"http://127.0.0.1:{port}/metrics").read()
            except OSError:  # the job has just ended
                break
            time.sleep(1)
        return list(json.loads(job.stdout.read()))


def measure_cost() -> bool:
    print("History and metrics, for each step")
    runs = [(cost(False), cost(True)) for _ in range(COST_RUNS)]
    step = show("the step", [plain[0] for plain, _ in runs], 1e3, "ms")
    own = show("added in the job", [ours[1] - plain[1] for plain, ours in runs], 1e6, "us")
    other = show("the monitor's process", [ours[2] for _, ours in runs], 1e6, "us")
    share = (own + other) / step
    return judge(f"{share:.2%} is at most 0.5%", other > 0 and share <= 0.005)


def augment(seconds: float) -> None:
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def four_ranks(steps: int, slow_from: int) -> None:
    import torch

    torch.set_num_threads(1)
    rank = 2 * (os.fork() == 0) + (os.fork() == 0)
    store = f"file://{Path.cwd()}/store{steps}"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=4)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    times: list[float] = []
    for step in range(steps):
        began = time.perf_counter()
        time.sleep(0.05 if slow_from < steps else 0.015)  # for a device
        if rank == 2 and step >= slow_from:
            augment(0.15 * times[slow_from // 2])
        optimizer.zero_grad()
        model(torch.ones(32)).square().mean().backward()
        optimizer.step()
        times.append(time.perf_counter() - began)
        if step == slow_from - 1:
            times.sort()
    torch.distributed.barrier()


def messages(steps: int, slow_from: int) -> list[str]:
    """The monitor holds the pipe until its last command has ended."""
    options = ["--on-slowdown", "10%", "--on-late-rank", "10%", "--on-trigger", "cat"]
    command = [SIDETRACE, "run", *options, sys.executable, __file__, str(steps), str(slow_from)]
    earlier = set(Path().glob("*.json.gz"))
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    if set(Path().glob("*.json.gz")) == earlier:
        sys.exit(f"the monitor took no healthy capture, so it was not watching: {errors}")
    reports = [json.loads(line) for line in errors.splitlines() if line.startswith("{")]
    return [report["flight"]["message"] for report in reports]


def measure_triggers() -> bool:
    print("Rank 2 of four takes 15% longer from halfway")
    told = messages(SLOWED_STEPS, SLOWED_STEPS // 2)
    print("".join(f"  {message}\n" for message in told), end="")
    pattern = r"Steps \d+ to (\d+) .* On rank 2, .* in augment"
    found = [match for message in told if (match := re.match(pattern, message))]
    delay = int(found[0][1]) - SLOWED_STEPS // 2 if found else None
    is_found = judge(f"traced to its line after {delay} steps, of 200", 0 < (delay or 0) <= 200)
    told = messages(STEADY_STEPS, STEADY_STEPS)
    print("".join(f"  {message}\n" for message in told), end="")
    return judge(f"{len(told)} triggers in {STEADY_STEPS:,} steady steps", not told) and is_found


def measure() -> bool:
    return all([measure_cost(), measure_triggers()])


if __name__ == "__main__":
    cost_job() if sys.argv[1] == "cost" else four_ranks(*map(int, sys.argv[1:]))
