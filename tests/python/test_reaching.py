"""Jobs that were not started with `sidetrace run`: enable, attach, and why one is not reached."""

import json
import os
import site
import sys
from pathlib import Path

import pytest

from jobs import SIDETRACE, cli, cli_json, finish, run, script, status_of, wait_until


def environment(has_package=True):
    """A Python of its own, which sees this one's packages or none."""
    run([sys.executable, "-m", "venv", "--without-pip", "env"])
    (packages,) = Path("env").glob("lib/*/site-packages")
    if has_package:
        (packages / "outer.pth").write_text(site.getsitepackages()[0])
    return Path("env/bin/python").absolute()


def waiting(imports):
    import importlib.util
    import os
    import select
    import sys

    importlib.util.find_spec("torch")
    modules = [importlib.import_module(name) for name in imports]
    print(len(os.listdir("/proc/self/task")), "sidetrace" in sys.modules, flush=True)
    while not select.select([sys.stdin], [], [], 0.002)[0]:
        for torch in modules:
            torch.ones(2).neg()


def started(spawn, *command, imports=(), **options):
    job = spawn(*command, *script(waiting, imports)[1:], **options)
    job.said = job.stdout.readline().split()
    return job


@pytest.mark.usefixtures("_addon")
def test_after_enable_a_job_that_imports_pytorch_can_be_captured(spawn):
    python = environment()
    assert cli_json("enable", "--python", python)[0]["enabled"] is True
    job = started(spawn, python, imports=["torch"])
    assert [each["pid"] for each in cli_json("ls")] == [job.pid]
    cli("capture", "--duration", "200ms", "-o", "t.json")
    assert "aten::neg" in Path("t.json").read_text()
    assert finish(job)[1] == ""

    cli("disable", "--python", python)
    assert [path.name for path in Path("env").rglob("*sidetrace*")] == []
    job = started(spawn, python, imports=["torch"])
    assert (
        f"pid {job.pid} was not started with" in cli("capture", "--pid", job.pid, status=4).stderr
    )


def with_a_spawned_worker():
    import torch

    options = {"num_workers": 1, "multiprocessing_context": "spawn"}
    batches = iter(torch.utils.data.DataLoader(range(100), **options))
    print(next(batches), flush=True)
    input()


def test_after_enable_a_worker_is_no_job_of_its_own(spawn):
    python = environment()
    cli("enable", "--python", python)
    job = spawn(python, *script(with_a_spawned_worker)[1:])
    job.stdout.readline()
    assert [each["pid"] for each in cli_json("ls")] == [job.pid]


def test_after_enable_any_other_python_loads_nothing(spawn):
    python = environment()
    cli("enable", "--python", python)
    assert started(spawn, python).said == ["1", "False"]


def test_the_hook_outlives_the_package_quietly():
    python = environment()
    cli("enable", "--python", python)
    next(Path("env").rglob("outer.pth")).unlink()
    Path("torch.py").write_text("print('imported')")
    result = run([python, "-c", "import torch"])
    assert (result.stdout, result.stderr) == ("imported\n", "")
    assert "install it with pip" in cli("enable", "--python", python, status=1).stderr


def why_not(job):
    return cli("capture", "--pid", job.pid, status=4).stderr


def test_a_job_of_another_environment(spawn):
    python = environment(has_package=False)
    job = started(spawn, SIDETRACE, "run", "--", python)
    assert f"lacks the package. Install sidetrace with the pip of {python}" in why_not(job)


def test_a_job_with_another_directory(spawn):
    directory = Path("other").absolute()
    job = started(spawn, SIDETRACE, "run", "--", sys.executable, env={"SIDETRACE_DIR": directory})
    assert f"Set SIDETRACE_DIR={directory} here too" in why_not(job)
    assert "Set SIDETRACE_DIR" in cli("attach", job.pid, status=4).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's process")
def test_another_users_job(spawn):
    job = spawn("cat", user="nobody")
    assert "is another user's. Run sidetrace as that user: sudo -u nobody" in why_not(job)
    assert "another user's" in cli("attach", job.pid, status=4).stderr


def in_a_namespace(sidetrace):
    """So that the machine's other jobs are not listed."""
    import subprocess
    import sys

    job = [sys.executable, "-c", "import torch; print(flush=True); input()"]
    with subprocess.Popen(job, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        commands = ["ls"], ["capture"], ["doctor", "--python", "false"]
        results = [
            subprocess.run([sidetrace, *each], capture_output=True, text=True) for each in commands
        ]
        process.communicate(b"\n")
    return process.pid, [result.stdout + result.stderr for result in results]


def test_ls_capture_and_doctor_name_a_job_that_was_not_started_for_it():
    unshare = ["unshare", "-rpf", "--mount-proc"]
    if run([*unshare, "true"], status=None).returncode != 0:
        pytest.skip("pid namespaces cannot be made here")
    pid, outputs = json.loads(run([*unshare, *script(in_a_namespace, str(SIDETRACE))]).stdout)
    for output in outputs:
        assert f"pid {pid} was not started with sidetrace" in output


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="this Python can be attached to")
def test_attach_says_what_to_do_for_an_older_python(spawn):
    job = started(spawn, sys.executable)
    assert "or after 'sidetrace enable'" in cli("attach", job.pid, status=4).stderr
    assert "does not exist" in cli("attach", 2**30, status=4).stderr
    assert finish(job)[1] == ""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="attaching needs Python 3.14")
class TestAttach:
    def test_a_running_job_can_be_captured(self, spawn):
        job = started(spawn, sys.executable)
        assert f"Run 'sidetrace attach {job.pid}'" in why_not(job)
        for _ in range(2):
            assert [each["pid"] for each in cli_json("attach", job.pid)] == [job.pid]
        wait_until(lambda: status_of(job))
        (report,) = cli_json("capture", "--duration", "10ms", "-o", "t.json")
        assert (report["pid"], report["outcome"]) == (job.pid, "complete")
        assert finish(job)[1] == ""

    def test_a_job_without_the_package_goes_on(self, spawn):
        job = started(spawn, environment(has_package=False))
        assert "No module named 'sidetrace'" in cli("attach", job.pid, status=4).stderr
        assert finish(job)[1] == ""

    def test_a_job_that_forbids_it(self, spawn):
        job = started(spawn, sys.executable, env={"PYTHON_DISABLE_REMOTE_DEBUG": "1"})
        assert "Python cannot reach" in cli("attach", job.pid, status=4).stderr
