"""`sidetrace stacks --native`."""

import os
import signal
import time

import pytest

from jobs import (
    SIDETRACE,
    cli,
    cli_json,
    finish,
    free_port,
    json_lines,
    run,
    script,
    wait_until,
)
from stack_jobs import blocked_at, family, is_at, states_of, stop, thread_files

EXTENSION = """
#include <atomic>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>
namespace kernels {
void wait_for_ever(int) {
    for (;;) pause();
}
}
static std::atomic<long> signals;
static void *helper(void *) { prctl(PR_SET_NAME, "helper"); kernels::wait_for_ever(0); return 0; }
extern "C" long count_signals() { return signals; }
extern "C" void set_up() {
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGRTMIN, [](int) { signals++; });
    pthread_create(&thread, 0, helper, 0);
}
extern "C" void launch() { kernels::wait_for_ever(1); }
"""


def build(name, source, *flags):
    run(["c++", "-shared", "-fPIC", "-xc++", "-", "-o", name, *flags], input=source)
    return os.path.abspath(name)


def in_an_extension(library):
    import ctypes
    import sys
    import threading

    def compute():
        extension.launch()  # computes

    extension = ctypes.CDLL(library)
    extension.set_up()
    threading.Thread(target=compute, daemon=True).start()
    for _ in sys.stdin:
        print(extension.count_signals(), flush=True)


@pytest.fixture
def traceable(launch):
    job = launch(in_an_extension, build("extension.so", EXTENSION, "-g"))
    blocked_at(in_an_extension, "computes")
    if "ptrace is refused" in cli("stacks", "--native", status=None).stderr:
        pytest.skip("this system refuses ptrace")
    return job


def functions(frames):
    return [frame["function"] for frame in frames]


def is_let_go(pid):
    statuses = thread_files(pid, "status").values()
    return all("TracerPid:\t0\n" in status for status in statuses) and not states_of(pid) & {*"Tt"}


def test_c_frames_lie_inside_the_python_line_that_called_them(traceable):
    (thread,) = blocked_at(in_an_extension, "computes", "--native")
    names = functions(thread["frames"])
    at = names.index("kernels::wait_for_ever(int)")
    assert "pause" in names[at - 1]
    assert (names[at + 1], thread["frames"][at]["line"]) == ("launch", 9)
    assert at < names.index("compute") < names.index("_bootstrap")
    assert "_PyEval_EvalFrameDefault" in {*functions(thread["native_frames"])} - {*names}
    text = cli("stacks", "--native").stdout
    assert "  C <stdin>:9 in kernels::wait_for_ever(int)\n" in text


def test_a_thread_without_python_is_shown(traceable):
    assert "helper" not in [thread["thread"] for thread in cli_json("stacks")]
    (helper,) = (each for each in cli_json("stacks", "--native") if each["thread"] == "helper")
    assert "helper(void*)" in functions(helper["frames"])
    assert helper["frames"] == helper["native_frames"]


def test_no_signal_is_lost_and_no_thread_left_stopped(traceable, spawn):
    """Real-time signals are queued, so each must arrive; also if the command is ended meanwhile."""
    sent = 0

    def has_them_all():
        traceable.stdin.write("\n")
        traceable.stdin.flush()
        return int(traceable.stdout.readline()) == sent

    for attempt in range(45):
        command = spawn(SIDETRACE, "stacks", "--native", stdout=None)
        ending = [0, signal.SIGINT, signal.SIGKILL][attempt % 3]
        ends_at = time.monotonic() + attempt * 0.0003
        limit = sent + 3000  # the queue is not endless
        while (
            command.poll() is None and sent < limit and not (ending and time.monotonic() > ends_at)
        ):
            os.kill(traceable.pid, signal.SIGRTMIN)
            sent += 1
        if ending:
            command.send_signal(ending)
        finish(command, command.wait())
        wait_until(has_them_all)
    wait_until(lambda: is_let_go(traceable.pid))
    finish(traceable)


@pytest.mark.usefixtures("traceable")
def test_a_stopped_worker_has_c_frames_and_stays_stopped(launch):
    job = launch(family)
    (worker,) = blocked_at(family, "works", "--pid", job.pid)
    stop(worker["pid"])
    threads = cli_json("stacks", "--native", "--pid", job.pid, status=3)
    (stopped,) = (thread for thread in threads if thread["tid"] == worker["pid"])
    assert "_PyEval_EvalFrameDefault" in functions(stopped["frames"])
    wait_until(lambda: states_of(worker["pid"]) == {"T"})


def check_refusal(reason, *options, **env):
    result = cli("stacks", "--native", "--json", *options, status=3, env=env)
    assert is_at(json_lines(result.stdout)[1], family, "works")
    (line,) = result.stderr.splitlines()
    assert line.startswith("sidetrace: C frames are missing: ")
    assert reason in line


def test_a_refusal_says_why_and_leaves_the_python_frames(spawn):
    port = free_port()
    spawn(SIDETRACE, "run", "--listen", port, "--", *script(family))
    blocked_at(family, "works", "--hosts", f"127.0.0.1:{port}")
    check_refusal("run it on the node", "--hosts", f"127.0.0.1:{port}")
    refusing = '#include <errno.h>\nextern "C" long ptrace() { errno = EPERM; return -1; }'
    check_refusal("ptrace is refused", LD_PRELOAD=build("refusing.so", refusing))
    build("libdw.so.1", "")
    check_refusal("install libdw1", LD_LIBRARY_PATH=os.getcwd())


def test_doctor_says_what_a_lack_of_libdw_costs():
    def check(**env):
        checks = cli_json("doctor", "--python", "false", env=env)
        return next(each for each in checks if each["name"] == "libdw")

    assert check()["status"] == "ok"
    build("libdw.so.1", "")
    lacking = check(LD_LIBRARY_PATH=os.getcwd())
    assert (lacking["status"], "no C frames" in lacking["message"]) == ("unavailable", True)
    assert "libdw" not in run(["ldd", SIDETRACE]).stdout
