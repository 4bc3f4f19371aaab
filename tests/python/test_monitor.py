"""Captures that take themselves: periodic ones, triggers, rotation and the user's command."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from jobs import PACKAGE, ROOT, SIDETRACE, cli, cli_json, finish, script, wait_until
from traces import load

APPEND = "--on-trigger", "cat >> triggers.jsonl"


def monitored(spawn, options, function, *arguments):
    return spawn(SIDETRACE, "run", *options, "--", *script(function, *arguments))


def triggers():
    path = Path("triggers.jsonl")
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def traces_in(directory):
    return sorted(Path(directory).glob("*.json.gz"))


def steady():
    """A file named `snapshot` makes it ask for one, with that file's text as the reason."""
    import select
    import sys
    from pathlib import Path

    import sidetrace

    while not select.select([sys.stdin], [], [], 0.005)[0]:
        sidetrace.step()
        if Path("snapshot").exists():
            sidetrace.snapshot(Path("snapshot").read_text()).wait()
            Path("snapshot").unlink()


def ask_for_snapshot(reason):
    count = len(triggers())
    Path("wish").write_text(reason)
    Path("wish").rename("snapshot")
    wait_until(lambda: len(triggers()) > count and not Path("snapshot").exists())
    return Path(triggers()[-1]["output"])


def test_periodic_captures_make_room_only_among_their_own_files(spawn):
    Path("out").mkdir()
    foreign = Path("out/host.rank0.1.pt.trace.json.gz")
    foreign.write_text("of an earlier run")
    options = "--capture-every", "200ms", "--keep", "2", "--capture-output", "out"
    job, seen = monitored(spawn, options, steady), set()
    wait_until(lambda: seen.update(traces_in("out")) or len(seen) > 6)
    assert finish(job) == ("", "")
    left = traces_in("out")
    left.remove(foreign)
    assert (len(left), max(left) >= max(seen - {foreign})) == (2, True)
    assert len(load(left[0]).steps()) == 3


def test_snapshots_rotate_past_the_usual_limit_and_a_changed_one_stays(spawn):
    options = "--flight-output", "out", "--flight-size", "4MiB", "--keep", "3", *APPEND
    job = monitored(spawn, options, steady)
    first = ask_for_snapshot("first")
    second = ask_for_snapshot("second")
    first.write_text("the user's notes")
    later = [ask_for_snapshot(str(number)) for number in range(21)]
    finish(job)
    assert set(traces_in(Path("out").absolute())) == {first, *later[-3:]}
    assert not second.exists()


def test_names_reach_the_command_only_as_json_and_it_is_no_part_of_the_job(spawn):
    reason = "$(touch ran) `touch ran`; \"' \x1b[31m \u2603"
    command = "env > environment; cat >> triggers.jsonl; exit 7"
    job = monitored(spawn, ("--flight", "--on-trigger", command), steady)
    ask_for_snapshot(reason)
    errors = finish(job)[1]
    assert triggers()[0]["flight"]["message"].startswith(reason)
    assert not Path("ran").exists()
    assert "SIDETRACE_JOB" not in Path("environment").read_text()
    assert "--on-trigger: the command ended with status 7" in errors


def test_the_command_hears_of_a_job_that_was_killed(spawn):
    job = monitored(spawn, ("--flight", *APPEND), steady)
    wait_until(lambda: [each for each in cli_json("ls") if (each["step"] or 0) > 3])
    job.send_signal(signal.SIGKILL)
    (report,) = wait_until(triggers)
    assert (report["flight"]["trigger"], load(report["output"]).steps() != []) == ("crash", True)


def test_a_stopped_monitor_never_holds_the_job(spawn):
    def job():
        import sys

        import sidetrace

        sidetrace.step()
        print(flush=True)
        sys.stdin.readline()
        for _ in range(100_000):
            sidetrace.step()
        print("done", flush=True)

    process = monitored(spawn, ("--on-slowdown", "10%"), job)
    process.stdout.readline()
    (monitor,) = (
        int(path.parent.name)
        for path in Path("/proc").glob("[0-9]*/comm")
        if is_monitor_of(path, process)
    )
    os.kill(monitor, signal.SIGSTOP)
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"
    os.kill(monitor, signal.SIGCONT)
    finish(process)


def test_the_monitors_capture_gives_way_to_the_jobs_own(spawn):
    def job():
        import select
        import sys

        import sidetrace

        while not select.select([sys.stdin], [], [], 0.2)[0]:
            sidetrace.step()
        with sidetrace.record(output="own.json") as capture:
            sidetrace.instant("own")
        print(capture.wait().outcome)

    process = monitored(spawn, ("--capture-every", "100ms"), job)
    wait_until(lambda: [each for each in cli_json("status", status=None) if each.get("capture")])
    assert finish(process) == ("complete\n", "")


def test_a_limit_on_file_sizes_does_not_kill_the_job():
    job = f"ulimit -f 100; LD_PRELOAD={PACKAGE}/libsidetrace.so.0 exec sleep 0.2"
    cli("run", "--capture-every", "1h", "sh", "-c", job)


def is_monitor_of(name, process):
    try:
        is_named = name.read_text() == "sidetrace-watch\n"
        return is_named and os.getsid(int(name.parent.name)) == process.pid
    except OSError:
        return False


def four_ranks(slow_from):
    """From that step on, rank 2 takes another 15% of the step."""
    import os
    import time

    import torch

    rank = 2 * (os.fork() == 0) + (os.fork() == 0)
    store = f"file://{os.getcwd()}/store"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=4)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def augment():
        time.sleep(0.008)

    for step in range(100_000):
        time.sleep(0.05)  # for a device
        if rank == 2 and step >= slow_from:
            augment()
        model(torch.ones(4)).sum().backward()
        optimizer.step()


@pytest.mark.usefixtures("_addon")
@pytest.mark.parametrize(
    ("flag", "slow_from", "trigger"),
    [("--on-slowdown", 200, "slowdown"), ("--on-late-rank", 0, "late_rank")],
)
def test_one_slow_rank_of_four_is_traced_to_its_line(spawn, flag, slow_from, trigger):
    monitored(spawn, (flag, "8%", *APPEND), four_ranks, slow_from)
    report = wait_until(triggers)[0]
    lines = Path("four_ranks.py").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "0.008" in text)
    assert (report["rank"], report["flight"]["trigger"]) == (2, trigger)
    assert f"spent waiting at four_ranks.py:{line} in augment." in report["flight"]["message"]
    assert load(report["output"]).report["rank"] == 2


@pytest.mark.usefixtures("_addon")
@pytest.mark.parametrize(
    ("workers", "said"),
    [(0, "loading data"), (1, "waiting for data, while the DataLoader's workers are")],
)
def test_a_slowdown_in_a_dataset_is_traced_to_its_line(spawn, workers, said):
    program = sys.executable, ROOT / "examples/data_parallel.py", "--ranks", 1, "--slow-from", 200
    spawn(SIDETRACE, "run", "--on-slowdown", "100%", *APPEND, "--", *program, "--workers", workers)
    message = wait_until(triggers)[0]["flight"]["message"]
    assert f"spent {said} at data_parallel.py:27 in read_batch." in message


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--capture-every", "0s"),
        ("--keep", "0"),
        ("--on-slowdown", "10"),
        ("--on-late-rank", "-1%"),
        ("--capture-output", "t.json"),
    ],
)
def test_a_bad_value_is_named(flag, value):
    assert f"{flag}: '{value}'" in cli("run", flag, value, "true", status=2).stderr
