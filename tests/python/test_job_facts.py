"""The command line, versions and processors that every trace carries."""

import json
import os
import platform
import signal
import sys
from pathlib import Path

import pytest

from jobs import SIDETRACE, cli, result_of, run, script
from traces import Trace, load


def leave_traces():
    import os

    import sidetrace

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    sidetrace.step()
    with sidetrace.record(output="t.sidetrace") as capture:
        sidetrace.instant("mark")
    capture.wait()
    sidetrace.snapshot().wait()
    os.kill(os.getpid(), 9)


def test_captures_snapshots_and_crash_dumps_have_them():
    words = script(leave_traces)
    run([SIDETRACE, "run", "--flight", "--", *words, "--key", "abc"], status=-signal.SIGKILL)
    cli("convert", "t.sidetrace", "-o", "t.json")
    cli("convert", "t.json", "-o", "again.json")
    cli("merge", "t.json", "-o", "merged.json")
    jobs = [Trace(path).json["job"] for path in sorted(Path().glob("*.json*"))]
    assert len(jobs) == 5
    version = cli("--version").stdout.split()[-1]
    for job in jobs:
        assert job["command"] == f"{words[0]} {words[1]} '[]' --key ***"
        assert job["versions"] == {"sidetrace": version, "python": platform.python_version()}
        assert job["cpus"] in (1, len(os.sched_getaffinity(0)))  # a ring's may be a moment old
        assert job["cpu_model"] in Path("/proc/cpuinfo").read_text() + platform.machine()
        assert job["cpu_model"]
    assert load("t.json").json["job"]["cpus"] == 1


def command_with(*arguments):
    Path("job.py").write_text(
        "import sidetrace\nwith sidetrace.record(output='t.json') as c: pass\nc.wait()"
    )
    run([sys.executable, "job.py", *arguments])
    return load("t.json").json["job"]["command"].partition("job.py ")[2]


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["--lr", "1", "--HF-Token", "abc", "data"], "--lr 1 --HF-Token *** data"),
        (
            ["--password=a b", "db.secret_id=abc", "-key", "-abc"],
            "--password=*** db.secret_id=*** -key ***",
        ),
        (["--no-token", "--in", "/keys/a.txt", "keys", "b"], "--no-token --in /keys/a.txt keys b"),
        (["--env=API_KEY=abc", '{"token": "abc"}'], """--env=API_KEY=*** '{"token":***'"""),
        (["login --token abc", "https://me:abc@host/"], "'login --token ***' https://***"),
        (["it's", "", "a\nb", "s3://b/a@1"], "'it'\\''s' '' 'a b' s3://b/a@1"),
    ],
)
def test_secrets_are_hidden(arguments, shown):
    assert command_with(*arguments) == shown


def test_a_long_command_is_cut():
    assert command_with("x" * 100_000).endswith("xxx...")


def with_pytorch():
    import torch

    import sidetrace

    with sidetrace.record(output="t.json", activities="kernel") as capture:
        pass
    capture.wait()
    return torch.__version__, torch.version.cuda, torch.cuda.is_initialized()


def test_pytorch_adds_its_versions():
    torch, cuda, is_initialised = result_of(with_pytorch)
    versions = load("t.json").json["job"]["versions"]
    assert (versions["torch"], versions.get("cuda"), is_initialised) == (torch, cuda, False)
    assert ("nccl" in versions) == bool(cuda)


def with_own_key(value):
    import sidetrace

    with sidetrace.record(output="t.json") as capture:
        sidetrace._native.add_metadata("job", value)
    capture.wait()


@pytest.mark.parametrize("value", ['"nightly"', '{"command": 7}', '{"command": "mine"}'])
def test_a_programs_own_key_of_that_name_is_kept(value):
    run(script(with_own_key, value))
    cli("convert", "t.json", "-o", "again.json")
    for path in ("t.json", "again.json"):
        assert Path(path).read_text().count('"job":') == 1
        assert load(path).json["job"] == json.loads(value)
