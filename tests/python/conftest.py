import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("jobs", "traces")

import fake_cuda  # noqa: E402
import jobs  # noqa: E402

# Kept between runs, since building the add-on takes a while.
os.environ["SIDETRACE_CACHE"] = str(jobs.ROOT / "build" / "addon-cache")
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"


@pytest.fixture(autouse=True)
def _own_directories(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SIDETRACE_PARENT", raising=False)  # a test's jobs are not its workers
    monkeypatch.setenv("SIDETRACE_DIR", str(tmp_path_factory.mktemp("sockets")))
    monkeypatch.delenv("NVTX_INJECTION64_PATH", raising=False)  # importing sidetrace sets it


@pytest.fixture
def _spools(_own_directories, monkeypatch):
    Path("spools").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("spools"))


@pytest.fixture(scope="session")
def _addon(tmp_path_factory):
    directories = {"SIDETRACE_DIR": str(tmp_path_factory.mktemp("d"))}
    checks = {check["name"]: check for check in jobs.cli_json("doctor", env=directories)}
    assert checks["pytorch"]["status"] == checks["add-on"]["status"] == "ok"


@pytest.fixture
def spawn():
    """Starts a process in a group of its own, which is killed when the test ends."""
    started = []

    def start(*command, env=None, **options):
        options = jobs.PIPES | {"stdin": subprocess.PIPE, "start_new_session": True} | options
        words = list(map(str, command))
        started.append(subprocess.Popen(words, env=os.environ | (env or {}), **options))
        return started[-1]

    yield start
    for process in started:
        with process, contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def launch(spawn):
    """Starts a function under `sidetrace run`, and waits until it can be reached."""

    def start(function, *arguments, **options):
        job = spawn(jobs.SIDETRACE, "run", "--", *jobs.script(function, *arguments), **options)
        jobs.wait_until(lambda: job.poll() is not None or jobs.status_of(job))
        return job

    return start


@pytest.fixture
def job(launch):
    """A job that is stepping."""
    process = launch(jobs.stepping_job)
    jobs.wait_until(lambda: jobs.status_of(process)["step_seconds"])
    return process


@pytest.fixture
def client(spawn):
    """Starts `sidetrace capture --json`."""
    return lambda *arguments, **options: spawn(
        jobs.SIDETRACE, "capture", "--json", *arguments, **options
    )


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    """The environment that preloads faults.c."""
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    jobs.run(["cc", "-shared", "-fPIC", "-o", library, jobs.ROOT / "tests/python/faults.c"])
    return {"LD_PRELOAD": str(library)}


@pytest.fixture(scope="session")
def built_fake_cuda(tmp_path_factory):
    return fake_cuda.build(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def cuda(built_fake_cuda, monkeypatch):
    """Lets jobs use fake_cuda.py, and gives the directory of its libraries."""
    for name, value in built_fake_cuda.items():
        monkeypatch.setenv(name, value)
    return Path(built_fake_cuda["FAKE_CUDA"])
