"""Scenarios of test_manual_output.py for the pages on running jobs."""

import os
import signal
from pathlib import Path

import pytest

from jobs import ROOT, SIDETRACE, cli, cli_json, free_port, wait_until
from test_reaching import environment


def ranks():
    return cli_json("ls", status=None)


def wait_for_step(step, count=1):
    wait_until(lambda: sum((each["step"] or 0) >= step for each in ranks()) == count)


def wait_for_log(text, count=1):
    wait_until(
        lambda: Path("job.log").exists() and Path("job.log").read_text().count(text) >= count
    )


def wait_for_stage(stage):
    wait_until(lambda: all(each["stage"] == stage for each in ranks()))


def kill_ranks():
    for each in ranks():
        os.kill(each["pid"], signal.SIGKILL)
    wait_until(lambda: not ranks())


def one_job_at_a_time(line):
    if line.startswith("sidetrace run"):
        kill_ranks()
    elif line.startswith(("sidetrace ls", "sidetrace capture")):
        wait_for_step(10)


def start_data_parallel(spawn, run_options, options):
    program = "python", "examples/data_parallel.py", *options.split()
    with open("job.log", "w") as log:
        spawn(SIDETRACE, "run", *run_options.split(), "--", *program, stdout=log, stderr=log)


def slow_line():
    def before(line):
        one_job_at_a_time(line)
        if line.startswith(("sidetrace toggle", "sidetrace stop", "sidetrace cancel")):
            wait_for_stage("collect")
        elif line.startswith(("sidetrace ls", "sidetrace capture")):
            wait_for_stage("idle")

    yield {"live": True, "before": before}
    (change,) = cli_json("diff", "before.json.gz", "after.json.gz")
    assert change["change_seconds"] < 0


def idle_h100():
    Path("tests").symlink_to(ROOT / "tests")
    yield


def leaking_line(_addon):
    yield {"live": True, "before": one_job_at_a_time}
    assert "Memory on cpu grows" not in cli("summary", "fixed.json.gz").stdout


def stuck_worker(spawn):
    def before(line):
        if "--native" in line and cli("stacks", "--native", "--ranks", "0", status=None).stderr:
            pytest.skip("C frames need libdw and the right to ptrace")
        if line == "sidetrace ls" and "echo > shard.pipe" in seen:
            wait_for_step(30, count=4)
        seen.append(line)

    seen = []
    start_data_parallel(spawn, "--on-hang 3s --flight-output hangs", "--workers 1 --hang-at 20")
    wait_until(lambda: len(list(Path().glob("hangs/*.step20.*.json.gz"))) == 4)
    wait_for_stage("idle")
    for early in Path().glob("hangs/*"):  # on a busy machine, the first steps can take as long
        if ".step20." not in early.name:
            early.unlink()
    yield {"live": True, "before": before}


def slow_checkpoint(spawn):
    def before(line):
        if "--last-steps" in line:
            wait_for_step(45)
        elif "died" in line:
            kill_ranks()
            wait_for_log("died")

    options = "--on-slow-step 2s --flight-output snapshots"
    start_data_parallel(spawn, options, "--ranks 1 --checkpoint-at 30")
    wait_for_log("slow_step.step30")
    yield {"live": True, "before": before}


def slow_reader(spawn):
    port = str(free_port())
    start_data_parallel(spawn, f"--listen {port}", "--slow-from 0")
    wait_for_step(10, count=4)
    yield {"live": True, "port": port}


def lasting_slowdown():
    def before(line):
        if not line.startswith("sidetrace run"):
            wait_for_log("The monitor saved")
        if line.startswith("sidetrace summary history"):
            wait_until(lambda: "captures before and after" in cli("summary", "history").stdout)

    yield {"live": True, "before": before, "port": str(free_port())}


def without_gpu():
    if any(map(os.path.exists, ["/dev/nvidiactl", "/dev/kfd", "/dev/dxg"])):
        pytest.skip("the manual shows a machine without a GPU")
    yield {"live": True}


def enabled_python():
    environment()
    yield


def plain_run():
    yield {"live": True}
