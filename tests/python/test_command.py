"""The command against running jobs."""

import json
import os
import pty
import re
import signal
import socket
import stat
import sys
from pathlib import Path

import pytest

import sidetrace
from jobs import (
    SIDETRACE,
    cli,
    cli_json,
    final_report,
    finish,
    report_from,
    status_of,
    stepping_job,
    wait_for_events,
    wait_until,
)
from traces import load, statuses, verdict

COMMANDS = [
    "run",
    "ls",
    "top",
    "capture",
    "status",
    "stacks",
    "stop",
    "cancel",
    "toggle",
    "summary",
    "convert",
    "merge",
    "diff",
    "report",
    "view",
    "doctor",
    "enable",
    "disable",
    "attach",
]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_an_example(command):
    text = cli(*command.split(), "--help").stdout
    assert re.search(rf"Examples?:\n(  .*\n)*  .*sidetrace {command}", text)


def test_help_lists_every_command_on_one_screen():
    text = cli("--help").stdout
    lines = text.splitlines()
    assert len(lines) < 24  # and the prompt
    assert max(map(len, lines)) <= 80
    table = text.split("\n\n")[1].splitlines()
    listed = [cell.split()[0] for line in table for cell in (line[:41], line[41:]) if cell]
    assert sorted(listed) == sorted(COMMANDS)


def test_version():
    assert cli("--version").stdout == f"sidetrace {sidetrace.__version__}\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "a command is needed"),
        ("captrue", "unknown command 'captrue'"),
        ("capture --stepz 3", "unknown option '--stepz'"),
        ("capture --steps", "--steps needs a value"),
        ("capture --shapes=1", "unknown option"),
        ("capture --pid x", "'x' is not a positive"),
        ("toggle cpu", "expected on or off"),
        ("toggle off", "a list of activities"),
        ("convert t.sidetrace", "-o OUTPUT"),
        ("run", "a program"),
    ],
)
def test_bad_usage_names_the_cause(words, cause):
    assert cause in cli(*words.split(), status=2).stderr


@pytest.mark.parametrize(
    "words", ["capture", "status", "stop", "toggle off cpu", "capture --pid 1"]
)
def test_no_such_job(words):
    assert "no job" in cli(*words.split(), status=4).stderr


def test_ls_shows_the_job(job):
    (listed,) = cli_json("ls")
    assert (listed["pid"], listed["rank"], listed["stage"]) == (job.pid, 0, "idle")
    assert listed["step"] > 0
    assert listed["step_seconds"] > 0
    assert re.search(rf"{job.pid} +0 +\d+ +[\d.]+ m?s +idle +\S*python", cli("ls").stdout)


def test_capture_prints_findings_the_path_and_the_top_operators(job, tmp_path):
    Path("here").mkdir()
    headlines, path, steps_line, *_, operators = cli("capture", cwd="here").stdout.split("\n\n")
    assert headlines.startswith("Step: ")
    assert list((tmp_path / "here").iterdir()) == [Path(path)]
    steps = load(path).steps()
    assert steps == [steps[0], steps[0] + 1, steps[0] + 2]
    assert steps_line.startswith(f"Steps {steps[0]} to {steps[2]}: median")
    assert operators.splitlines()[1].split()[-2:] == ["6", "work"]
    assert status_of(job)["capture"]["output"] == path
    assert finish(job) == ("", "")


def test_every_field_reaches_the_job(job):
    fields = "--steps=2 --align 10 --delay 5ms --warmup-steps 1 --warmup 1ms --activities cpu"
    limits = "--buffer-size 1MB --max-size 1GiB --step-timeout 1m --duration 1h -o t.json"
    (report,) = cli_json("capture", *fields.split(), *limits.split())
    assert statuses(report) == dict.fromkeys(["pending", "warmup", "collect", "write"], "ok")
    assert [step % 10 for step in load("t.json").steps()] == [0, 1]
    assert status_of(job)["capture"] == report


def test_a_job_that_does_not_step_gets_one_second(launch):
    launch(stepping_job, 1, False)
    (report,) = cli_json("capture", "-o", "t.json")
    assert (report["outcome"], report["step_source"]) == ("complete", None)
    assert report["stages"][1]["seconds"] >= 1
    assert "work" in load("t.json").names()


def test_start_server_does_what_run_does(spawn):
    code = "import sidetrace, sys; " + 2 * "sidetrace.start_server(); " + "sys.stdin.read()"
    job = spawn(sys.executable, "-c", code)
    wait_until(lambda: status_of(job))
    assert cli_json("capture", "--duration", "1ms")[0]["outcome"] == "complete"
    finish(job)
    assert os.listdir(os.environ["SIDETRACE_DIR"]) == []


def test_several_jobs_need_a_pid(job, launch):
    other = launch(stepping_job)
    choices = cli("capture", status=2).stderr
    assert all(str(process.pid) in choices for process in (job, other))
    assert (
        cli_json("capture", "--pid", other.pid, "--until-stopped", "--detach")[0]["pid"]
        == other.pid
    )
    assert [answer["pid"] for answer in cli_json("cancel")] == [other.pid]


def test_an_unwritable_output_is_refused_and_the_job_goes_on(job):
    for extra in ([], ["--detach"]):
        errors = cli("capture", "--delay", "1h", "-o", "/proc/t.json", *extra, status=4).stderr
        assert "output: cannot write /proc/t.json" in errors
    cli("capture")
    assert finish(job) == ("", "")


def test_toggle_status_busy_and_stop(job, client):
    waiting = client("--until-stopped", "-o", "t.json")
    wait_for_events(job)
    assert verdict(cli_json("capture", status=4)[0]) == ("rejected", "pending", "busy")
    cli("toggle", "off", "user_annotation")
    step = status_of(job)["step"]
    assert "paused: user_annotation" in cli("status").stdout
    wait_until(lambda: status_of(job)["step"] > step + 2)
    cli("toggle", "on", "user_annotation")
    cli("stop")
    assert report_from(waiting, 0)["outcome"] == "complete"
    trace = load("t.json")
    (hidden,) = trace.spans(f"ProfilerStep#{step + 1}")
    assert not [s for s in trace.spans("work") if 0 <= s["ts"] - hidden["ts"] <= hidden["dur"]]
    assert len(trace.spans("paused: user_annotation")) == 1
    for words in ("stop", "cancel", "toggle on cpu"):
        assert "no capture is under way" in cli(*words.split(), status=4).stderr


def test_cancel_reaches_the_waiting_client(job, client):
    waiting = client("--duration", "1h", "-o", "out/t.json")
    wait_for_events(job)
    cli("cancel")
    assert report_from(waiting, 1)["outcome"] == "cancelled"
    assert os.listdir("out") == []


@pytest.mark.parametrize(("length", "status"), [("--until-stopped", 0), ("--duration=1h", 3)])
def test_ctrl_c_stops_the_capture_and_keeps_the_trace(job, client, length, status):
    waiting = client(length, "-o", "t.json")
    wait_for_events(job)
    waiting.send_signal(signal.SIGINT)
    assert report_from(waiting, status)["events"] == len(load("t.json").names()) > 0


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, "detach"])
def test_without_a_client_the_job_writes_the_trace(job, client, ending):
    waiting = client(
        "--until-stopped", "-o", "out/t.json", *(["--detach"] if ending == "detach" else [])
    )
    wait_for_events(job)
    if ending == "detach":
        assert report_from(waiting, 0)["outcome"] is None
    else:
        waiting.send_signal(ending)
        waiting.wait()
    cli("stop")
    assert final_report(job)["outcome"] == "complete"
    assert load("out/t.json").names()
    assert os.listdir("out") == ["t.json"]


def test_the_command_and_not_the_job_writes_the_trace(job, client):
    waiting = client("--until-stopped", "-o", "t.json")
    wait_for_events(job)
    waiting.send_signal(signal.SIGSTOP)
    cli("stop")
    cli("capture", "-o", "next.json")
    assert status_of(job)["stage"] == "write"
    assert not Path("t.json").exists()
    waiting.send_signal(signal.SIGCONT)
    assert report_from(waiting, 0)["outcome"] == "complete"


def test_progress_shows_on_a_terminal_only(job, client):
    assert cli("capture", "--duration", "300ms").stderr == ""
    screen, terminal = pty.openpty()
    waiting = client("--until-stopped", stderr=terminal, env={"TERM": "xterm"})
    shown = b""
    while not re.search(rb"collect: [\d.]+ s, [1-9]\d* events", shown):
        shown += os.read(screen, 4096)
    cli("stop")
    assert report_from(waiting, 0)["outcome"] == "complete"
    os.close(screen)
    os.close(terminal)


def test_a_sockets_directory_may_have_a_long_path(launch, monkeypatch, tmp_path):
    monkeypatch.setenv("SIDETRACE_DIR", str(tmp_path / ("long" * 40)))
    launch(stepping_job)
    cli("capture", "--steps", "1")


def test_the_socket_admits_only_the_same_user(job):
    (path,) = Path(os.environ["SIDETRACE_DIR"]).iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == stat.S_ISVTX | 0o600
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    # The file's mode is out of the way, so that the job's own check has to refuse.
    path.chmod(0o666)
    handle = os.open(path, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as stranger:
        os.seteuid(65534)
        try:
            stranger.connect(f"/proc/self/fd/{handle}")
        finally:
            os.seteuid(0)
            os.close(handle)
        assert json.loads(stranger.makefile().readline())["reason"] == "denied"
    assert cli_json("ls")[0]["capture"] is None


def test_doctor_without_python():
    checks = {check["name"]: check for check in cli_json("doctor", "--python", "/no/such/python")}
    assert (checks["sockets"]["status"], checks["python"]["status"]) == ("ok", "unavailable")
    assert (
        "Not a directory"
        in cli(
            "doctor", "--python", "false", env={"SIDETRACE_DIR": f"{SIDETRACE}/x"}, status=3
        ).stdout
    )
