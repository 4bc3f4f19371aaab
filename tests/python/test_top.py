"""`sidetrace top`, on real jobs and in a terminal emulator."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import socket
import struct
import sys
import termios
from itertools import takewhile
from pathlib import Path

import pyte
import pytest

from jobs import (
    PATIENCE,
    ROOT,
    SIDETRACE,
    cli,
    cli_json,
    free_port,
    obedient_job,
    script,
    status_of,
    tell,
    wait_until,
)

ENTER, LEAVE = b"\x1b[?1049h", b"\x1b[?1049l"


class Terminal:
    """The command, in a terminal of its own."""

    def __init__(self, spawn, arguments, columns, rows):
        self.master, self.slave = pty.openpty()
        self.modes = termios.tcgetattr(self.slave)
        self.screen = pyte.Screen(columns, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.output = b""
        self.resize(columns, rows)
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        command = ["setsid", "--ctty", SIDETRACE, "top", *arguments]
        self.process = spawn(*command, env={"TERM": "xterm"}, start_new_session=False, **ends)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def text(self):
        while select.select([self.master], [], [], 0)[0]:
            piece = os.read(self.master, 65536)
            self.output += piece
            self.stream.feed(piece)
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def shows(self, *patterns):
        """Waits for a screen that has them all."""
        try:
            return wait_until(
                lambda: (t := self.text()) and all(re.search(p, t, re.M) for p in patterns) and t
            )
        except AssertionError:
            pytest.fail(f"{patterns} never showed:\n{self.text()}")

    def is_restored(self):
        self.text()
        return (
            termios.tcgetattr(self.slave) == self.modes
            and self.output.rfind(LEAVE) > self.output.rfind(ENTER)
            and not self.screen.cursor.hidden
            and pyte.modes.DECAWM in self.screen.mode
        )


@pytest.fixture
def top(spawn):
    opened = []

    def start(*arguments, columns=120, rows=24):
        opened.append(Terminal(spawn, arguments, columns, rows))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.process.kill()
        os.close(terminal.master)
        os.close(terminal.slave)


def launcher(command, count):
    """Starts the ranks, and then another for each number on its standard input."""
    import itertools
    import os
    import subprocess
    import sys

    for rank in itertools.chain(range(count), map(int, sys.stdin)):
        subprocess.Popen(command, env=os.environ | {"RANK": str(rank), "WORLD_SIZE": str(count)})


def training(uses_ddp):
    import os
    import time

    import torch

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = f"file://{os.getcwd()}/store"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=size)
    model = torch.nn.Linear(8, 8)
    model = torch.nn.parallel.DistributedDataParallel(model) if uses_ddp else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    while True:
        if not os.path.exists("fixed"):
            time.sleep(0.2 * (rank == 1))  # planted
        else:
            time.sleep(0.2)  # for all
        model(torch.ones(2, 8)).sum().backward()
        if not uses_ddp:
            torch.distributed.all_reduce(model.weight.grad)
        optimizer.step()


def independent(slow_rank):
    import os
    import time

    import sidetrace

    while True:
        if int(os.environ["RANK"]) == slow_rank:
            time.sleep(0.15)  # planted
        time.sleep(0.02)  # for all
        sidetrace.step()


def line_of(function, comment):
    lines = Path(f"{function.__name__}.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))


def start_ranks(spawn, command, count, *options):
    job = spawn(SIDETRACE, "run", *options, "--", *script(launcher, command, count))
    wait_until(lambda: sum((each.get("step") or 0) > 10 for each in cli_json("ls")) == count)
    return job


def rows_once(condition, *arguments):
    return wait_until(lambda: condition(rows := cli_json("top", *arguments)) and rows)


def slowest(rows):
    return [row["rank"] for row in rows if row["slowest"]]


def test_the_rank_that_others_wait_for_and_its_line(spawn, top):
    port = free_port()
    start_ranks(spawn, script(training, True), 3, "--listen", port)
    planted = line_of(training, "planted")
    for arguments in ([], ["--hosts", f"127.0.0.1:{port}"]):
        rows = rows_once(slowest, *arguments)
        assert ([row["rank"] for row in rows], slowest(rows)) == ([0, 1, 2], [1])
        assert (rows[1]["place"]["line"], rows[1]["waits_for"]) == (planted, "sleep")
        assert min(rows[0]["waiting_share"], rows[2]["waiting_share"]) > rows[1]["waiting_share"]
        assert all(0 < row["steps_per_second"] < 6 for row in rows)

        terminal = top(*arguments, columns=140)
        terminal.shows(
            "^Slowest: rank 1, the others wait for it$",
            rf"^RANK +{'HOST +' * bool(arguments)}PID +STEP +STEP/S +MEDIAN +SPREAD +MEMORY +WAITS",
            rf"^ +\*1 .* [MG]B .*% training.py:{planted} in training, sleeping$",
            rf"^ +2 .*% training.py:{planted + 3} in training, waiting for a lock$",
        )
        terminal.resize(40, 10)
        terminal.shows(
            "^Slowest: rank 1, the others wait for it$",
            r"^RANK +STEP +STEP/S +TOP LINE$",
            rf"^ +\*1 +\d+ +[\d.]+ +\d+% training.py:{planted}$",
        )
        os.write(terminal.master, b"q")
        assert terminal.process.wait(PATIENCE) == 0

    assert slowest(cli_json("top", "--ranks", "0,1")) == []  # rank 2 could be slower still
    Path("fixed").touch()
    for_all = line_of(training, "for all")
    rows = rows_once(lambda rows: all(row["place"]["line"] == for_all for row in rows))
    assert slowest(rows) == slowest(cli_json("top")) == []


def test_a_collective_that_the_program_calls_is_a_wait(spawn):
    start_ranks(spawn, script(training, False), 2)
    assert slowest(rows_once(slowest)) == [1]


def test_more_ranks_than_rows_and_ranks_that_come_and_go(spawn, top):
    job = start_ranks(spawn, script(independent, 6), 8)
    pids = [each["pid"] for each in cli_json("ls")]
    terminal = top(columns=100, rows=7)
    terminal.shows(
        r"^8 ranks\nSlowest: rank 6, its steps are longest\nRANK.*\n +\*6 ",
        "^and 5 more; --once shows all$",
    )
    os.kill(pids[5], signal.SIGSTOP)
    terminal.shows(r"^7 ranks, 1 not reached\n\nRANK.*\n +5 .*it does not answer.*\n +6 ")
    rows = cli_json("top", status=3)
    assert [row["pid"] for row in rows if "error" in row] == [pids[5]]
    os.kill(pids[5], signal.SIGCONT)
    terminal.resize(100, 24)
    terminal.shows("^8 ranks$", r"^ +5 .*independent.py:\d+")
    os.kill(pids[3], signal.SIGKILL)
    terminal.shows(r"^ +3 .*it has exited$")
    job.stdin.write("3\n")
    job.stdin.flush()
    assert str(pids[3]) not in terminal.shows("^8 ranks$", r"^ +3 .*independent.py:\d+").split()
    os.killpg(job.pid, signal.SIGKILL)
    terminal.shows("^0 ranks")
    start_ranks(spawn, script(independent, 0), 2)
    terminal.shows("^2 ranks", r"^ +\*?1 .*independent.py:\d+")


def test_a_host_that_is_down_and_then_up(spawn, top):
    port = free_port()
    address = f"127.0.0.1:{port}"
    assert "refused" in cli("top", "--hosts", address, status=1).stdout
    terminal = top("--hosts", address)
    terminal.shows(f"{address}: the connection was refused")
    start_ranks(spawn, script(independent, 0), 2, "--listen", port)
    assert "refused" not in terminal.shows("^2 ranks$", r"^ +\*0 .*independent.py:\d+")


@pytest.mark.parametrize("ending", [b"q", b"\x03", signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_the_terminal_is_restored(job, top, ending):
    terminal = top()
    terminal.shows("stepping_job.py")
    assert not terminal.is_restored()
    if isinstance(ending, bytes):
        os.write(terminal.master, ending)
    else:
        terminal.process.send_signal(ending)
    assert terminal.process.wait(PATIENCE) == (-ending if ending == signal.SIGUSR1 else 0)
    assert terminal.is_restored()
    assert job.poll() is None


def test_the_terminal_is_restored_while_it_is_suspended(job, top):
    terminal = top()
    terminal.shows("stepping_job.py")
    os.write(terminal.master, b"\x1a")
    os.waitid(os.P_PID, terminal.process.pid, os.WSTOPPED)
    assert terminal.is_restored()
    terminal.process.send_signal(signal.SIGCONT)
    wait_until(lambda: terminal.text() and terminal.output.count(ENTER) == 2)
    os.write(terminal.master, b"q")
    assert terminal.process.wait(PATIENCE) == 0
    assert terminal.is_restored()


def oddly_named():
    code = compile(
        "import time\ntime.sleep(1000)", "/job/\x1b]0;x\x07\n\x9b訓練訓練訓練.py", "exec"
    )
    exec(code.replace(co_name="f\x1b[31m\r"))


@pytest.mark.parametrize("columns", [20, 40, 61, 200])
def test_names_stay_text_and_lines_fit(launch, top, columns):
    launch(oddly_named)
    terminal = top(columns=columns)
    text = terminal.shows(r"100% \\x1b.*:2")
    assert (r"訓練.py:2 in f\x1b[31m\x0d, sleeping" in text) == (columns == 200)
    lines = re.split(r"\x1b\[(?:\?\d+[hl]|\d+;1H|[JK])", terminal.output.decode(errors="ignore"))
    assert all(line.isprintable() for line in lines)
    assert max(sum(map(pyte.screens.wcwidth, line)) for line in lines) <= columns


def inside_two_libraries():
    def from_library(name, code, **names):
        exec(compile(code, f"/env/site-packages/{name}/core.py", "exec"), names)
        return names[name]

    inner = from_library("inner", "import time\ndef inner():\n    time.sleep(1000)")
    outer = from_library("outer", "def outer():\n    inner()", inner=inner)
    print(flush=True)
    outer()  # the call


def test_mine_moves_the_top_line_into_a_library(launch):
    launch(inside_two_libraries).stdout.readline()

    def top_line(*patterns):
        (row,) = cli_json("top", *(f"--mine={each}" for each in patterns))
        return row["place"]["function"], row["place"]["line"]

    own = ("inside_two_libraries", line_of(inside_two_libraries, "the call"))
    wait_until(lambda: top_line() == own)
    assert top_line("elsewhere/") == own
    assert top_line("outer/") == ("outer", 2)
    assert top_line("outer/", "in*r/") == ("inner", 3)
    assert "outer/core.py:2 in outer, sleeping" in cli("top", "--mine", "outer/").stdout


def test_without_a_terminal_it_prints_once(job):
    heading, verdict, titles, row = cli("top").stdout.splitlines()
    assert (heading, verdict, titles.split()[:2]) == ("1 rank", "", ["RANK", "PID"])
    assert re.fullmatch(rf" +0 +{job.pid} .* MB .*% stepping_job.py:\d+ in stepping_job, .*", row)


def test_the_status_has_recent_steps_and_memory_and_a_stall_shows(launch):
    job = launch(obedient_job)
    assert [status_of(job)[key] for key in ("recent_steps", "seconds_in_step")] == [None, None]
    tell(job, "for n in range(21): time.sleep(0.3 if n == 9 else 0.01); sidetrace.step()")
    before = status_of(job)
    recent = before["recent_steps"]
    assert recent["count"] == 20
    assert 0.01 <= recent["p10_seconds"] <= recent["median_seconds"] <= recent["p90_seconds"]
    assert recent["p90_seconds"] < recent["max_seconds"] >= 0.3
    tell(job, "kept = b'x' * 100_000_000")
    assert 90e6 < status_of(job)["resident_bytes"] - before["resident_bytes"] < 120e6
    (row,) = rows_once(lambda rows: rows[0]["steps_per_second"] == 0)
    assert row["seconds_in_step"] > 2
    assert re.match(r"1 rank, 1 with no step for \d+ s\n", cli("top", "--once").stdout)


def with_a_worker():
    import subprocess
    import sys

    import sidetrace

    sidetrace.step()
    worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"])
    print(worker.pid, flush=True)
    worker.wait()


def test_stacks_can_leave_workers_out(launch):
    job = launch(with_a_worker)
    worker = int(job.stdout.readline())
    (path,) = Path(os.environ["SIDETRACE_DIR"]).glob(f"*-{job.pid}.sock")

    def processes(**keys):
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(str(path))
            peer.sendall(f"{json.dumps({'protocol': 1, 'op': 'stacks'} | keys)}\n".encode())
            with peer.makefile() as lines:
                answers = takewhile(lambda each: each["type"] != "ok", map(json.loads, lines))
                return [each["pid"] for each in answers if each["type"] == "process"]

    wait_until(lambda: processes() == [job.pid, worker])
    assert processes(workers=False) == [job.pid]


def test_a_job_of_release_0_1_0(spawn):
    fake = spawn(sys.executable, ROOT / "tests/release-0.1.0/replay.py", "two-ranks")
    assert [fake.stdout.readline() for _ in range(3)] == ["listening\n"] * 3
    rows = cli_json("top")
    assert [(row["rank"], row["recent_steps"], row["place"]) for row in rows] == [
        (rank, None, None) for rank in (0, 1)
    ]
    assert rows[0]["steps_per_second"] == pytest.approx(1 / 0.02438071)
    assert cli("top").stdout.count("too old to show stacks") == 2


def test_no_job():
    assert "no job found" in cli("top", status=4).stderr
