"""The processes beside a job: it cannot tell that they are there, and they survive its crash."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jobs import (
    PATIENCE,
    ROOT,
    SIDETRACE,
    finish,
    free_port,
    obedient_job,
    run,
    script,
    tell,
    wait_until,
)
from traces import load

CONTAINER = ["unshare", "-Urpf", "--mount-proc", "--kill-child"]


@pytest.fixture
def container():
    if run(["sh", "-c", " ".join([*CONTAINER, "true"])], status=None).returncode != 0:
        pytest.skip("this user may not make user and pid namespaces")
    return CONTAINER


def with_sidecars(*command):
    return [SIDETRACE, "run", "--flight", "--listen", free_port(), "--", *command]


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("SIDETRACE_TOKEN", "a token for these tests only")


def saved(directory="."):
    return [load(path) for path in Path(directory).glob("*.json.gz")]


def sidecar(name):
    """The pid of this test's process of that name, or None."""
    ours = f"SIDETRACE_DIR={os.environ['SIDETRACE_DIR']}".encode()
    for process in Path("/proc").glob("[0-9]*"):
        try:
            is_named = (process / "comm").read_text() == f"{name}\n"
            if is_named and ours in (process / "environ").read_bytes().split(b"\0"):
                return int(process.name)
        except OSError:
            continue
    return None


def read_to_end(fd):
    text = b""
    while True:
        assert select.select([fd], [], [], PATIENCE)[0], "it is still held open"
        if not (more := os.read(fd, 4096)):
            return text.decode()
        text += more


def facts():
    import os
    import signal
    from pathlib import Path

    keys = ("Umask", "SigPnd", "ShdPnd", "SigBlk", "SigIgn")
    status = Path("/proc/self/status").read_text().splitlines()
    found = [line for line in status if line.startswith(keys)]
    found += [Path("/proc/self/limits").read_text(), os.getpgrp() == os.getpid()]
    try:
        found.append(os.waitpid(-1, os.WNOHANG | 0x40000000))  # __WALL
    except ChildProcessError:
        found.append("no children")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (child := os.fork()) == 0:
        os.fork()
        os._exit(0)
    os.waitpid(child, 0)
    try:
        found.append(os.wait()[1])
    except ChildProcessError:
        found.append("no orphans")
    return found


def odd_parent(is_subreaper, on_child, *command):
    import ctypes
    import os
    import resource
    import signal

    ctypes.CDLL(None).prctl(36, is_subreaper, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
    if on_child == "ignore":
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGUSR1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))
    os.umask(0o027)
    if on_child == "block":
        os.setpgid(0, 0)
    os.execvp(command[0], command)


@pytest.mark.parametrize("on_child", ["block", "ignore"])
@pytest.mark.parametrize("place", ["plain", "subreaper", "first process"])
def test_the_job_finds_what_it_would_without_them(request, place, on_child):
    before = request.getfixturevalue("container") if place == "first process" else []

    def seen(*command):
        parent = script(odd_parent, place == "subreaper", on_child, *map(str, command))
        return json.loads(run([*before, *parent]).stdout)

    assert seen(*with_sidecars(*script(facts))) == seen(*script(facts))


@pytest.mark.parametrize("flags", [[], ["--dynolog"]])
def test_without_them_the_job_is_the_first_process(container, flags):
    command = [*container, SIDETRACE, "run", *flags, "--", "sh", "-c", "echo $$"]
    assert run(command).stdout == "1\n"


def test_they_leave_a_new_pid_namespace_to_the_job(container):
    result = run(["unshare", "-Urp", *with_sidecars("sh", "-c", "sh -c 'echo $$'; true")])
    assert result.stdout == "1\n"
    assert "runs without crash saving" in result.stderr


def test_they_hold_no_descriptor_and_no_directory(spawn):
    reader, writer = os.pipe()
    moved = f"ulimit -n 2048; exec 2000>&{writer} {writer}>&-; " + 'exec "$@"'
    command = with_sidecars("bash", "-c", "exec 2000>&- >&-; read")
    job = spawn("bash", "-c", moved, "-", *command, pass_fds=[writer])
    os.close(writer)
    assert (read_to_end(reader), read_to_end(job.stdout.fileno()), job.poll()) == ("", "", None)
    os.close(reader)
    for name in ("sidetrace-rings", "sidetrace-port"):
        assert os.readlink(f"/proc/{sidecar(name)}/cwd") == "/"


@pytest.mark.parametrize("is_first", [False, True])
def test_a_job_that_gives_up_standard_error_ends_that_pipe(request, spawn, is_first):
    before = request.getfixturevalue("container") if is_first else []
    before = [*before, "sh", "-c", 'exec "$@" 2>errors', "-"]  # unshare must not hold it
    os.mkfifo("errors")
    job = spawn(*before, *with_sidecars(*script(obedient_job)))
    with open("errors") as errors:
        tell(job, "work(1); os.dup2(os.open('/dev/null', os.O_WRONLY), 2)")
        assert (read_to_end(errors.fileno()), job.poll()) == ("", None)
    job.stdin.write("os.abort()\n")
    job.stdin.flush()
    assert wait_until(saved)[0].names() == ["work"] * 10


def leave_a_daemon():
    import subprocess
    import sys
    from pathlib import Path

    text = "import sidetrace, signal; sidetrace.step(); print(flush=True); signal.pause()"
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    daemon = subprocess.Popen([sys.executable, "-c", text], **quiet)
    daemon.stdout.readline()
    while "sidetrace-flight" not in Path(f"/proc/{daemon.pid}/maps").read_text():
        pass
    return daemon.pid


def test_a_daemon_with_a_ring_does_not_hold_the_jobs_pipes(spawn):
    output, errors = finish(spawn(*with_sidecars(*script(leave_a_daemon))))
    assert errors == ""
    os.kill(int(output), 0)


def test_a_daemon_does_not_keep_a_container_running(container, spawn):
    finish(spawn(*container, *with_sidecars(*script(leave_a_daemon))))


def test_a_job_may_start_with_its_standard_descriptors_closed():
    text = "import os, sidetrace; sidetrace.step(); os.abort()"
    command = with_sidecars(sys.executable, "-c", text)
    run(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-", *command], status=-signal.SIGABRT)
    wait_until(saved)


def crash(*overwrites):
    """Each overwrite is what to look for in the ring, a distance from there, and bytes."""
    import ctypes
    import os
    import re
    import signal

    import sidetrace

    with sidetrace.span("outer"):
        for _ in range(2000):
            with sidetrace.span("work"):
                pass
        with sidetrace.span("victim", text="a needle"):
            pass
        with sidetrace.span("after"):
            pass
    sidetrace.span("last words").__enter__()
    with open("/proc/self/maps") as maps:
        line = next(line for line in maps if "sidetrace-flight" in line)
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    ring = ctypes.string_at(start, end - start)
    for needle, distance, text in overwrites:
        # The ring also holds this command line, where each needle is in quotes.
        address = start + re.search(re.escape(needle.encode()) + b'(?!")', ring).start() + distance
        ctypes.memmove(address, text.encode("latin-1"), len(text))
    os.kill(os.getpid(), signal.SIGKILL)


def crash_with(*overwrites, before=(), status=-signal.SIGKILL, **options):
    flags = ["--flight-size", "2MiB", "--flight-output", "out"]
    command = [*before, SIDETRACE, "run", *flags, "--", *script(crash, *overwrites)]
    return run(command, status=status, **options).stderr


EVERYTHING = ["outer", *["work"] * 2000, "victim", "after", "last words"]


@pytest.mark.parametrize("own_proc", [True, False])
def test_a_container_ends_only_once_the_crash_is_saved(container, own_proc):
    before = [word for word in container if own_proc or word != "--mount-proc"]
    assert "The flight recorder saved" in crash_with(before=before, status=128 + signal.SIGKILL)
    (trace,) = saved("out")
    assert (trace.names(), trace.report["outcome"]) == (EVERYTHING, "complete")


@pytest.mark.parametrize(
    ("overwrite", "lost"),
    [
        (("sidetrace ring", 0, "\0" * 64), None),
        (("sidetrace ring", 0, "\xff" * 300), None),
        (("/out\0", 1, "bad"), None),
        (("a needle", -16, "\xff" * 8), None),  # the length of a string
        (("a needle", -32, "\xff" * 48), "victim"),  # the whole record
    ],
)
def test_a_damaged_ring_keeps_its_sound_records(overwrite, lost):
    assert "damaged ring" in crash_with(overwrite)
    (trace,) = saved("out")
    assert trace.names() == [name for name in EVERYTHING if name != lost]
    assert (trace.report["outcome"], trace.report["reason"]) == ("truncated", "damaged")
    unfinished = [
        name for name in set(trace.names()) if "unfinished" in trace.spans(name)[0]["args"]
    ]
    assert unfinished == ["last words"]
    assert not Path("bad").exists()


def test_a_name_of_a_wrong_length_is_replaced():
    crash_with(("\4\0\0\0work", 0, "\0\0\x0f\0"))
    (trace,) = saved("out")
    assert trace.names() == [name.replace("work", "(damaged)") for name in EVERYTHING]


def crash_while_busy():
    import os
    import signal
    import threading
    import time

    import sidetrace

    handed = []

    def work(rounds):
        with sidetrace.span("outer", text="x" * 9000):
            for number in range(rounds):
                handed.append(sidetrace.span("handed over"))
                handed[-1].__enter__()
                with sidetrace.span("work", number=number, text="y" * (number % 300)):
                    handed.pop(0).__exit__(None, None, None)
                if number % 100 == 0:
                    sidetrace.step()
                    time.sleep(0.001)

    for _ in range(3):
        threading.Thread(target=work, args=[10**9]).start()
    work(20_000)
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_ring_that_has_wrapped_and_is_in_use_is_not_damaged():
    command = [SIDETRACE, "run", "--flight-size", "4MiB", "--", *script(crash_while_busy)]
    assert "damaged" not in run(command, status=-signal.SIGKILL).stderr
    (trace,) = saved()
    assert trace.report["events"] > 1000


def crash_on_a_gpu():
    import os
    from pathlib import Path

    import sidetrace
    from fake_cuda import Cuda

    cuda = Cuda()
    sidetrace.start_flight(activities="all")
    seen = ""
    while '"gemm"' not in seen:
        cuda.launch("gemm")
        seen = Path(sidetrace.capture(last="1h", output="t.json").wait().output).read_text()
    os.abort()


@pytest.mark.usefixtures("cuda")
def test_a_ring_with_device_work_is_not_damaged():
    command = [SIDETRACE, "run", "--flight-activities", "all", "--", *script(crash_on_a_gpu)]
    assert "damaged" not in run(command, status=-signal.SIGABRT).stderr
    assert saved()[0].spans(category="kernel")[0]["name"] == "gemm"


def repeat_a_long_name():
    import os

    import sidetrace

    span = sidetrace.span("x" * 500_000)
    for _ in range(5000):
        with span:
            pass
    os.abort()


def test_a_ring_that_would_make_a_huge_trace_stays_a_journal():
    command = [SIDETRACE, "run", "--flight-size", "2MiB", "--", *script(repeat_a_long_name)]
    assert "The journal is kept" in run(command, status=-signal.SIGABRT).stderr
    (journal,) = Path().glob("*.sidetrace")
    assert (saved(), journal.stat().st_size < 2**21) == ([], True)


def test_a_job_may_choose_its_own_clock():
    command = ["env", "SIDETRACE_CLOCK=monotonic", *script(crash)]
    run([SIDETRACE, "run", "--flight", "--", *command], status=-signal.SIGKILL)
    (trace,) = saved()
    assert (trace.names(), trace.report["outcome"]) == (EVERYTHING, "complete")


@pytest.fixture(scope="module")
def old_kernel(tmp_path_factory):
    library = tmp_path_factory.mktemp("old_kernel") / "old_kernel.so"
    run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/python/old_kernel.c"])
    return {"LD_PRELOAD": str(library)}


def start_flying(spawn, env, before=()):
    job = spawn(*before, SIDETRACE, "run", "--flight", "--", *script(obedient_job), env=env)
    tell(job, "import ctypes, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); work(1)")
    return job


def cause_of_death():
    return wait_until(saved)[0].report["flight"]["message"]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("ctypes.string_at(0)", "The process was killed by SIGSEGV (11)."),
        ("os.kill(os.getpid(), 9)", "The process was killed by SIGKILL (9)."),
        ("os.kill(os.getpid(), 40)", "The process was killed by signal 40."),
        ("os._exit(3)", "The process called _exit with status 3."),
        ("os._exit(0)", "The process called _exit with status 0."),
    ],
)
def test_a_zombie_tells_how_it_ended(spawn, old_kernel, how, cause):
    job = start_flying(spawn, old_kernel)
    print(how, file=job.stdin, flush=True)
    assert cause_of_death() == cause
    assert cause in finish(job, job.wait())[1]


@pytest.mark.parametrize("is_old", [False, True])
def test_once_its_parent_has_waited_only_a_new_kernel_tells(spawn, old_kernel, is_old):
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if not is_old and release < (6, 15):
        pytest.skip("this kernel keeps no exit status")
    job = start_flying(spawn, old_kernel if is_old else {})
    keeper = wait_until(lambda: sidecar("sidetrace-rings"))
    descriptors = Path(f"/proc/{keeper}/fd")
    wait_until(lambda: any("sidetrace-flight" in str(fd.resolve()) for fd in descriptors.iterdir()))
    os.kill(keeper, signal.SIGSTOP)
    wait_until(lambda: "(stopped)" in Path(f"/proc/{keeper}/status").read_text())
    job.terminate()
    job.wait()
    os.kill(keeper, signal.SIGCONT)
    assert ("did not tell which" if is_old else "killed by SIGTERM (15)") in cause_of_death()


def test_a_first_process_is_told_of_on_any_kernel(container, spawn, old_kernel):
    job = start_flying(spawn, old_kernel, before=container)
    print("ctypes.string_at(0)", file=job.stdin, flush=True)
    finish(job, 128 + signal.SIGSEGV)
    assert cause_of_death() == "The process was killed by SIGSEGV (11)."


def test_the_death_of_a_saver_is_told(spawn, faults):
    Path("stalled").touch()
    command = [SIDETRACE, "run", "--flight-output", "storage", "--", *script(crash)]
    job = spawn(*command, env=faults)
    os.kill(wait_until(lambda: sidecar("sidetrace-save")), signal.SIGKILL)
    assert "so did the process that was saving" in finish(job, -signal.SIGKILL)[1]


def test_a_saver_that_cannot_start_is_told():
    Path("no_fork.c").write_text("""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <errno.h>
        int fork(void) {
            static int forks; /* the first makes the keeper */
            errno = EAGAIN;
            return forks++ ? -1 : ((int (*)(void))dlsym(RTLD_NEXT, "fork"))();
        }""")
    run(["cc", "-shared", "-fPIC", "-o", "no_fork.so", "no_fork.c", "-ldl"])
    errors = crash_with(env={"LD_PRELOAD": str(Path("no_fork.so").absolute())})
    assert "could not be saved: cannot start a process" in errors


def test_the_keepers_socket_outlasts_a_cleaner(spawn):
    late = ["sh", "-c", 'echo; read line; exec "$@"', "-", *script(crash)]
    job = spawn(SIDETRACE, "run", "--flight", "--", *late)
    job.stdout.readline()
    (path,) = Path(os.environ["SIDETRACE_DIR"]).glob("*.flight")
    assert path.stat().st_mode & 0o1000
    path.unlink()
    wait_until(lambda: path.exists() and path.stat().st_mode & 0o1000)
    assert "The flight recorder saved" in finish(job, -signal.SIGKILL)[1]


def take_signals(how):
    import os
    import signal
    import sys

    numbers = [signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2]

    def take(number, _frame=None):
        os.write(1, f"{number}\n".encode())
        if number == signal.SIGUSR2:
            sys.exit(7)

    if how == "sigwait":
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    else:
        reader, writer = os.pipe2(os.O_NONBLOCK)
        os.set_blocking(reader, True)
        signal.set_wakeup_fd(writer)
        for number in numbers:
            signal.signal(number, lambda *_: None)
    os.write(1, b"ready\n")
    while True:
        take(int(signal.sigwait(numbers)) if how == "sigwait" else os.read(reader, 1)[0])


@pytest.mark.parametrize("how", ["handler", "sigwait"])
def test_a_first_process_gets_only_the_signals_that_it_takes(container, spawn, how):
    job = spawn(*container, *with_sidecars(*script(take_signals, how)))
    job.stdout.readline()
    init = wait_until(lambda: sidecar("sidetrace-init"))
    os.kill(init, signal.SIGHUP)
    os.kill(init, signal.SIGUSR1)
    assert job.stdout.readline() == f"{signal.SIGUSR1.value}\n"
    os.kill(init, signal.SIGUSR2)
    assert finish(job, 7) == (f"{signal.SIGUSR2.value}\n", "")


def test_a_first_process_keeps_its_terminal(container, spawn):
    ours, theirs = pty.openpty()
    command = with_sidecars(*script(take_signals, "handler"))
    job = spawn(*container, "setsid", "--ctty", *command, stdin=theirs, stderr=subprocess.DEVNULL)
    job.stdout.readline()
    os.write(ours, b"\x1a\x03")  # Ctrl-Z, Ctrl-C
    assert job.stdout.readline() == f"{signal.SIGINT.value}\n"
    os.kill(wait_until(lambda: sidecar("sidetrace-init")), signal.SIGUSR2)
    assert finish(job, 7)[0] == f"{signal.SIGUSR2.value}\n"
    os.close(ours)
    os.close(theirs)
