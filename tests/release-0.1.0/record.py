"""Records what release 0.1.0 writes and says: record.py VENV, where VENV has that release.

It made this directory's journals and conversations. It runs in namespaces of its own, so that they
have no name, path or pid of the machine.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Message = dict[str, Any]

JOURNALS = """
import glob, os, sys, sidetrace
from sidetrace.xla import Trace

def forward(batch):
    return len(batch)

def train(steps):
    for step in range(steps):
        with sidetrace.span("work", batch=step, kind="caf\\xe9", rate=0.5):
            forward([])
        sidetrace.counter("loss", 1 / 2**step)
        sidetrace.instant("mark")
        sidetrace.step()

capture = sidetrace.capture(start_step=1, steps=3, output="steps.sidetrace")
capture.wait_for("ready")
train(5)
capture.wait()

with sidetrace.record(stacks=True, output="calls.sidetrace") as capture:
    train(2)
capture.wait()

with sidetrace.record(output="child.sidetrace") as capture, sidetrace.span("parent"):
    if os.fork() == 0:
        while not Trace.is_enabled():
            pass
        for _ in range(4):
            with sidetrace.span("load"):
                pass
        sys.exit()
    os.wait()
capture.wait()

sidetrace.start_flight()
train(4)
sidetrace.capture(last_steps=2, output="look-back.sidetrace").wait()
with sidetrace.span("open"):
    # A snapshot's journal is removed once it is converted, so it is held open.
    capture = sidetrace.snapshot("the loss is NaN")
    while not (found := glob.glob("*.partial.sidetrace")):
        assert capture.report.outcome is None, "too late; record again"
    with open(found[0], "rb") as journal, open("snapshot.sidetrace", "wb") as copy:
        capture.wait()
        copy.write(journal.read())
"""

RANK = """
import os, time, sidetrace

began, step = float(os.environ["BEGAN"]), 0
while True:
    time.sleep(max(0, began + 0.05 * step - time.monotonic()))
    with sidetrace.span("work"):
        pass
    sidetrace.step()
    step += 1
"""

LAUNCHER = """
import os, subprocess, time

shared = dict(os.environ, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", BEGAN=str(time.monotonic()))
for rank in "01":
    last = subprocess.Popen(["python", "rank.py"], env=dict(shared, RANK=rank, LOCAL_RANK=rank))
last.wait()
"""


class Connection:
    """Keeps the lines that answered each op."""

    def __init__(self, path: Path) -> None:
        peer = socket.socket(socket.AF_UNIX)
        peer.connect(str(path))
        self.stream = peer.makefile("rw")
        self.answers: dict[str, list[str]] = {}
        self.last = self.ask("status")

    def send(self, op: str, **keys: object) -> None:
        print(json.dumps({"protocol": 1, "op": op, **keys}), file=self.stream, flush=True)

    def ask(self, op: str, until: Callable[[Message], Any] = bool, **keys: object) -> Message:
        self.send(op, **keys)
        return self.listen(op, until)

    def listen(self, op: str, until: Callable[[Message], Any]) -> Message:
        self.answers[op] = []
        for line in self.stream:
            self.answers[op].append(line.rstrip("\n"))
            self.last = json.loads(line)
            assert self.last["type"] != "error", line
            if until(self.last):
                break
        return self.last


def connect_to_all() -> list[Connection]:
    """The launcher, and then the ranks."""
    found = map(Connection, Path("sockets").glob("*.sock"))
    return sorted(found, key=lambda each: each.last["status"]["pid"])


def is_whole(news: Message) -> Any:
    return news["write"]


def converse(name: str) -> None:
    launcher, *ranks = connect_to_all()
    output = {"output": f"{os.getcwd()}/t.json"}
    if name == "look-back":
        last_step = min(rank.last["status"]["step"] for rank in ranks) - 1
        for rank in ranks:
            request = output | {"last_steps": "3"}
            rank.ask("capture", is_whole, request=request, add_rank=True, last_step=last_step)
    elif name == "one-rank":
        ranks = ranks[:1]
        ranks[0].ask("capture", is_whole, request=output | {"steps": "3"})
    else:
        for rank in ranks:
            request = output | {"steps": "3"}
            rank.ask("capture", lambda n: n["ready"], request=request, add_rank=True, hold=True)
        start = {"start_step": str(max(rank.last["step"] for rank in ranks) + 20)}
        for rank in ranks:
            rank.send("commit", request=start)
        for rank in ranks:
            rank.listen("commit", is_whole)
    for number, rank in enumerate(ranks):
        shutil.copy(rank.last["journal"], HERE / f"{name}.rank{number}.sidetrace")
        report = rank.last["report"] | {"outcome": "complete", "stage": "done"}
        rank.ask("written", lambda news: news["finished"], report=report)
    conversation = [each.answers for each in (launcher, *ranks)]
    (HERE / f"{name}.json").write_text(json.dumps(conversation, indent=1) + "\n")


def record() -> None:
    for name, text in (("journals", JOURNALS), ("rank", RANK), ("launcher", LAUNCHER)):
        Path(f"{name}.py").write_text(text)
    subprocess.run(["python", "journals.py"], check=True)
    for journal in Path().glob("*.sidetrace"):
        shutil.copy(journal, HERE)
    subprocess.Popen(["sidetrace", "run", "--flight", "--", "python", "launcher.py"])
    while sum((each.last["status"]["step"] or 0) > 10 for each in connect_to_all()) < 2:
        time.sleep(0.1)
    for name in ("look-back", "two-ranks", "one-rank"):
        converse(name)


if __name__ == "__main__":
    if os.getpid() != 1:
        isolated = ["unshare", "-rumnpf", "--mount-proc", sys.executable, __file__]
        os.execvp("unshare", [*isolated, os.path.abspath(sys.argv[1])])
    socket.sethostname("node")
    subprocess.run(["mount", "-t", "tmpfs", "none", "/mnt"], check=True)
    os.mkdir("/mnt/job")
    os.chdir("/mnt/job")
    os.environ["PATH"] = f"{sys.argv[1]}/bin:{os.environ['PATH']}"
    os.environ["SIDETRACE_DIR"] = "/mnt/job/sockets"
    record()
