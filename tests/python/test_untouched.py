"""Ordinary programs see and do the same under `sidetrace run` as without it."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from jobs import SIDETRACE, run, script

FLAGS = {
    "plain": [],
    "flight": ["--flight", "--on-hang", "1h", "--on-slow-step", "1h"],
    "all": ["--flight", "--listen", "0", "--dynolog"],
}
AS_FIRST_PROCESS = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]


def children():
    import os
    import signal

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    seen = [sorted(signal.sigpending())]
    os.posix_spawnp("sh", ["sh", "-c", "exit 3"], os.environ)
    try:
        while True:
            seen.append(os.waitstatus_to_exitcode(os.wait()[1]))
    except ChildProcessError:
        return seen


def descriptors():
    import os
    import subprocess

    reading, writing = os.pipe()
    inherited = subprocess.run(["ls", "/proc/self/fd"], capture_output=True, close_fds=False)
    if os.fork() == 0:
        os._exit(0)
    os.close(writing)
    return [reading, writing, os.read(reading, 1) == b"", inherited.stdout.split()[-1].decode()]


def imports():
    import sys

    ours = {name for name in sys.modules if name.startswith("sidetrace.")}
    return [sorted(sys.modules.keys() - ours), sys.path, sys.argv, sys.getprofile()]


def own_modules():
    import importlib
    import pathlib

    names = ["token", "logging", "string", "json2", "typing", "threading", "dataclasses", "select"]
    for name in names:
        pathlib.Path(f"{name}.py").write_text("is_ours = True")
    importlib.invalidate_caches()
    found = [hasattr(importlib.import_module(name), "is_ours") for name in names]
    for name in names:
        pathlib.Path(f"{name}.py").unlink()
    return found


def settings():
    import os
    import resource
    import signal

    limits = [resource.getrlimit(limit) for limit in range(16)]
    handlers = [str(signal.getsignal(number)) for number in signal.valid_signals()]
    blocked = sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    return [limits, handlers, blocked, os.umask(0), os.getcwd(), os.nice(0), os.listdir()]


def threads_after_a_fork():
    import gc
    import os
    import subprocess

    def count():
        gc.collect()
        return len(os.listdir("/proc/self/task"))

    if os.fork() == 0:
        os._exit(count())
    forked = os.waitstatus_to_exitcode(os.wait()[1])
    return [forked, subprocess.call(["true"], preexec_fn=lambda: os._exit(count()))]


def failing_tool():
    import subprocess
    import sys

    result = subprocess.run([sys.executable, "-c", "1 / 0"], capture_output=True, text=True)
    return [result.returncode, result.stdout, result.stderr]


def handled_errors():
    import code
    import multiprocessing
    import sys

    code.InteractiveInterpreter().runsource("1 / 0")
    try:
        raise KeyError("handled")
    except KeyError:
        worker = multiprocessing.get_context("fork").Process(target=int)
        worker.start()
        worker.join()
    sys.exit(worker.exitcode + 5)


def small_limits():
    import os
    import resource
    import sys

    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    os.execv(sys.executable, [sys.executable, "-c", "print(open('/dev/null').fileno())"])


def closes_everything():
    import os

    os.dup2(os.open("/dev/null", os.O_WRONLY), 2)  # it is warned that it cannot be reached
    os.closerange(3, 4096)
    files = [os.open("/dev/null", os.O_RDONLY) for _ in range(80)]
    if os.fork() == 0:
        os._exit(sum(os.path.exists(f"/proc/self/fd/{fd}") for fd in files))
    return [files[0], files[-1], os.waitstatus_to_exitcode(os.wait()[1])]


PROGRAMS = [
    children,
    descriptors,
    imports,
    own_modules,
    settings,
    threads_after_a_fork,
    failing_tool,
    handled_errors,
    small_limits,
    closes_everything,
]


def outcome(command):
    result = run(command, status=None, env={"PYTHONDONTWRITEBYTECODE": "1"})
    return result.returncode, result.stdout, result.stderr, sorted(os.listdir())


def assert_same(command, flags, prefix=()):
    assert outcome([*prefix, SIDETRACE, "run", *flags, "--", *command]) == outcome(
        [*prefix, *command]
    )


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_python_program(program, flags):
    assert_same(script(program), FLAGS[flags])


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("program", [children, descriptors, settings, handled_errors])
def test_a_containers_first_process(program, flags):
    if run([*AS_FIRST_PROCESS, "true"], status=None).returncode != 0:
        pytest.skip("this machine allows no user namespaces")
    assert_same(script(program), FLAGS[flags], AS_FIRST_PROCESS)


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize(
    "line",
    [
        "sleep 0 & wait; jobs; ls /proc/$$/fd; ulimit -a; trap; exit 9",
        "read -a children < /proc/$$/task/$$/children; echo ${#children[@]}",
        "exec grep -E '^Sig(Blk|Ign|Cgt)' /proc/self/status",
        "yes | head -1; kill -TERM $$",
    ],
)
def test_a_shell(line, flags):
    assert_same(["bash", "-c", line], FLAGS[flags])


def test_a_tool_in_a_python_without_the_package():
    run([sys.executable, "-m", "venv", "--without-pip", "bare"])
    tool = "import subprocess; subprocess.run(['bare/bin/python', '-c', 'print(1)'])"
    assert_same([sys.executable, "-c", tool], [])


def test_a_tool_in_python_2():
    found = [shutil.which("python2"), *Path.home().glob(".pyenv/versions/2.7*/bin/python")]
    working = [each for each in found if each and not run([each, "-V"], status=None).returncode]
    if not working:
        pytest.skip("this machine has no Python 2")
    tool = f"import subprocess; subprocess.run([{str(working[0])!r}, '-c', 'print 1'])"
    assert_same([sys.executable, "-c", tool], [])
