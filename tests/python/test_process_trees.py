"""Over random trees of processes: a report is complete only if every event is in the trace.

TREE_SEEDS=1000 tries more than the usual number.
"""

import itertools
import json
import os
import random
import sys
from collections import Counter
from pathlib import Path

import pytest

from jobs import ROOT, SIDETRACE, run
from traces import load

FORKS = ["os.fork", "fork"]
STARTS = [*FORKS, *FORKS, "spawn", "subprocess"]
ENDS = ["return"] * 9 + ["SIGTERM", "SIGKILL", "_exit"]
OTHER_CAPTURES = [{}, {"delay": 0.5}, {"steps": 1}, {"warmup_steps": 1}, {"activities": "cpu_op"}]


class Planner:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"e{number}" for number in itertools.count())
        self.looks_back = self.random.random() < 0.35
        self.may_lose = False  # whether the plan holds a reason for an incomplete report

    def chance(self, share):
        return self.random.random() < share

    def emit(self):
        return ["emit", next(self.names), self.random.choice([1, 3, 40, 1500])]

    def step(self):
        return ["step", self.random.choice([None, None, 0, 7, 7, 1000, 2**40])]

    def node(self, depth):
        if depth > 0 and self.chance(0.1):
            return {"start": "thread", "actions": [self.emit()]}
        end = self.random.choice(ENDS)
        self.may_lose |= self.looks_back or end in ("SIGKILL", "_exit")
        return {"start": self.random.choice(STARTS), "actions": self.actions(depth + 1), "end": end}

    def children(self, depth):
        # A fork beside a thread of the program's own could inherit that thread's open ledger.
        nodes = [self.node(depth) for _ in range(self.random.randint(1, 2))]
        return ["children", *sorted(nodes, key=lambda node: node["start"] == "thread")]

    def actions(self, depth):
        actions = [self.emit() for _ in range(self.random.randint(depth == 3, 2))]
        if depth < 3 and self.chance(0.3 if self.looks_back else 0.9 - 0.25 * depth):
            actions.append(self.children(depth))
        if self.chance(0.3):
            actions.append(["pause"])
        if depth == 0:
            actions += [self.step() for _ in range(self.random.randint(0, 4))]
        if self.chance(0.6 if self.looks_back and depth == 0 else 0.04 * depth):
            self.may_lose = True
            request = self.random.choice(OTHER_CAPTURES)
            inside = [self.emit(), self.step() if depth == 0 else self.emit(), self.emit()]
            actions.append(["capture", request, not request and depth == 0, inside])
        self.random.shuffle(actions)
        return actions

    def plan(self):
        early = [
            self.node(0) | {"fifo": f"fifo{at}"} for at in range(self.random.randint(0, 3) // 2)
        ]
        is_small = not self.looks_back and self.chance(0.15)
        self.may_lose |= is_small
        return {
            "looks_back": self.looks_back,
            "early": early,
            "buffer_size": "32KB" if is_small else "8MB",
            "actions": [self.emit(), *self.actions(0)],
        }


@pytest.mark.parametrize("seed", range(int(os.environ.get("TREE_SEEDS", "40"))))
def test_complete_means_that_every_event_is_there(seed):
    planner = Planner(seed)
    plan = planner.plan()
    for node in plan["early"]:
        os.mkfifo(node["fifo"])
    prefix = [SIDETRACE, "run", "--"] if seed % 2 else []
    job = [sys.executable, ROOT / "tests/python/tree_job.py", "root", json.dumps(plan)]
    report = json.loads(run([*prefix, *job]).stdout)

    trace = load("t.json")
    emitted, kept = Counter(Path("ledger").read_text().split()), Counter(trace.names())
    assert not kept - emitted
    assert (trace.report["outcome"], trace.report["events"]) == (report["outcome"], kept.total())
    if report["outcome"] == "complete":
        assert not emitted - kept
    else:
        assert planner.may_lose, report["message"]
