"""The add-on's builder stays out of the job's way, and its cache may be damaged."""

import os
import shutil
from pathlib import Path

import pytest

from jobs import finish, json_lines, result_of, run, script, wait_until
from traces import load


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Gives the jobs an empty cache, and a shell script for a compiler."""

    def install(text):
        Path("compiler").write_text(f"#!/bin/sh\n{text}\n")
        Path("compiler").chmod(0o755)
        monkeypatch.setenv("CXX", str(tmp_path / "compiler"))
        monkeypatch.setenv("SIDETRACE_CACHE", str(tmp_path / "cache"))

    return install


def look_for_children(is_subreaper):
    import ctypes
    import os
    import signal
    from pathlib import Path

    import torch  # noqa: F401

    signals = []
    signal.signal(signal.SIGCHLD, lambda *_: signals.append("SIGCHLD"))
    ctypes.CDLL(None).prctl(36, int(is_subreaper), 0, 0, 0)  # PR_SET_CHILD_SUBREAPER

    import sidetrace

    capture = sidetrace.capture(duration="1ms", output="t.json", memory=True)

    def can_wait():
        try:
            return bool(os.waitpid(-1, os.WNOHANG))
        except ChildProcessError:
            return False

    with open("compiling", "w") as compiling:  # opens once the compiler does
        waits = [can_wait()]
        listed = "".join(path.read_text() for path in Path("/proc/self/task").glob("*/children"))
        os.remove(compiling.name)
    report = capture.wait()
    return [*waits, can_wait()], signals, listed.split(), report.sources["pytorch"].reason


@pytest.mark.parametrize("job", ["ordinary", "subreaper", "first process"])
def test_the_builder_is_no_child_of_the_job(job, compiler):
    prefix = ["unshare", "-rpf", "--mount-proc", "--kill-child"] if job == "first process" else []
    if run([*prefix, "true"], status=None).returncode:
        pytest.skip("this user may not make a PID namespace")
    os.mkfifo("compiling")
    compiler("cat compiling; exit 1")
    output = run([*prefix, *script(look_for_children, job == "subreaper")]).stdout
    ((waits, signals, listed, reason),) = json_lines(output)
    assert (waits, signals, reason) == ([False, False], [], "build_failed")
    assert job != "ordinary" or listed == []


@pytest.mark.parametrize("is_subreaper", [False, True])
def test_a_job_ends_and_closes_its_pipes_during_the_build(is_subreaper, compiler, spawn):
    def job(is_subreaper):
        import ctypes
        import sys

        ctypes.CDLL(None).prctl(36, int(is_subreaper), 0, 0, 0)
        import torch

        import sidetrace  # noqa: F401

        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        sys.stdin.read()

    compiler("touch compiling; exec tail -f /dev/null")
    process = spawn(*script(job, is_subreaper))
    wait_until(Path("compiling").exists)
    assert finish(process)[1] == ""


def one_operator():
    import torch

    import sidetrace

    with sidetrace.record(output="out", memory=True) as capture:
        torch.ones(1)
    return capture.wait()


def test_a_builder_that_is_killed_is_reported(compiler):
    compiler("kill -9 $PPID")
    assert "its builder was killed" in result_of(one_operator)["sources"]["pytorch"]["message"]


@pytest.mark.usefixtures("_addon")
def test_a_damaged_addon_is_built_again(compiler):
    def find_addon():
        import torch

        from sidetrace import _addon

        return str(_addon.plan(torch)[0])

    shutil.copy(result_of(find_addon), "built.so")
    compiler('echo >> compilations; for last; do :; done; head -c -4 built.so > "$last"')
    assert result_of(one_operator)["outcome"] == "complete"
    (library,) = Path("cache").glob("*.so")
    whole = library.read_bytes()
    quarter = len(whole) // 4
    zeroed = whole[:quarter] + bytes(quarter) + whole[2 * quarter :]
    for content in (whole[:quarter], b"", zeroed, whole):
        library.write_bytes(content)
        assert load(result_of(one_operator)["output"]).of_phase("i")
    assert Path("compilations").read_text() == "\n" * 4


def test_ranks_that_start_together_compile_once(spawn, tmp_path):
    compiler = tmp_path / "counting-c++"
    compiler.write_text(f'#!/bin/sh\necho >> {tmp_path}/compilations\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    environment = {"SIDETRACE_CACHE": str(tmp_path / "empty"), "CXX": str(compiler)}
    for rank in [
        spawn(*script(one_operator), env=environment | {"RANK": str(n)}) for n in range(4)
    ]:
        finish(rank)
    assert [bool(load(path).of_phase("i")) for path in Path("out").iterdir()] == [True] * 4
    assert Path("compilations").read_text() == "\n"
