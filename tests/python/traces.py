"""Reads a trace as strictly as its readers need, with none of the product's code."""

import gzip
import json
import re
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

STEP = "ProfilerStep#"
SAMPLE = "python_sample"


def _not_json(word):
    raise AssertionError(f"{word} is not JSON")


def _row(event):
    return event.get("pid"), event.get("tid")


def start(event):
    return event["ts"]


def end(event):
    return event["ts"] + event["dur"]


class Trace:
    def __init__(self, path):
        data = Path(path).read_bytes()
        self.text = (gzip.decompress(data) if str(path).endswith(".gz") else data).decode()
        self.json = json.loads(self.text, parse_float=Decimal, parse_constant=_not_json)
        # Samples come when they will, so their spans and rows are not among the `events`.
        self.everything = self.json["traceEvents"]
        self.samples = [event for event in self.everything if event.get("cat") == SAMPLE]
        rows = {_row(sample) for sample in self.samples}
        self.events = [event for event in self.everything if _row(event) not in rows]

    @property
    def report(self):
        return self.json["sidetrace"]

    def of_phase(self, phase):
        return [event for event in self.events if event["ph"] == phase]

    def slices(self):
        return sorted(self.of_phase("X"), key=start)

    def spans(self, name=None, category=None):
        """Garbage collections and samples must be asked for by category."""
        chosen = (
            span
            for span in (self.samples if category == SAMPLE else self.of_phase("X"))
            if name in (None, span["name"])
            and (category == span["cat"] if category else span["cat"] != "gc")
        )
        return sorted(chosen, key=start)

    def step_spans(self):
        return [span for span in self.spans() if span["name"].startswith(STEP)]

    def steps(self):
        return [int(span["name"].removeprefix(STEP)) for span in self.step_spans()]

    def recorded(self):
        """What the job emitted, without steps, pauses, collections and GPU-side annotations."""
        return [
            event
            for event in sorted(self.events, key=start)
            if event["ph"] in "XiC"
            and event["cat"] not in ("paused", "gc", "gpu_user_annotation")
            and not event["name"].startswith(STEP)
        ]

    def names(self):
        return [event["name"] for event in self.recorded()]

    def counts(self, *categories):
        return Counter(event["name"] for event in self.recorded() if event["cat"] in categories)

    def row_title(self, event):
        return next(
            row["args"]["name"]
            for row in self.everything
            if (row["ph"], row["name"], _row(row)) == ("M", "thread_name", _row(event))
        )

    def check_nesting(self):
        open_ends = defaultdict(list)
        spans = self.of_phase("X") + self.samples
        for span in sorted(spans, key=lambda span: (start(span), -end(span))):
            assert span["dur"] >= 0, span
            if span["cat"] == "gpu_user_annotation":
                continue  # it lies over the row, as in Kineto's traces
            ends = open_ends[span["pid"], span["tid"]]
            while ends and ends[-1] <= start(span):
                ends.pop()
            assert not ends or end(span) <= ends[-1], f"{span} crosses the end of its parent"
            ends.append(end(span))

    def check_flows(self):
        starts, ends = (
            sorted((flow["cat"], flow["id"]) for flow in self.of_phase(phase)) for phase in "sf"
        )
        assert starts == ends == sorted(set(starts))

    def check_report(self):
        keys = list(self.json)
        assert keys.index("distributedInfo") < keys.index("sidetrace") < keys.index("traceEvents")
        rank = int(re.search(r'"rank":\s+(\d+)', self.text)[1])
        assert rank == self.json["distributedInfo"]["rank"] == self.report["rank"]
        assert self.report["events"] == len(self.recorded())
        steps = self.steps()
        indices = [span["args"].get("step index", span["name"]) for span in self.step_spans()]
        assert len(indices) == len(set(indices))
        first_and_last = (self.report["first_step"], self.report["last_step"])
        assert first_and_last == ((steps[0], steps[-1]) if steps else (None, None))


def load(path):
    """A trace of ours, which must be valid and agree with the report in it."""
    trace = Trace(path)
    trace.check_nesting()
    trace.check_flows()
    trace.check_report()
    return trace


def statuses(report):
    return {stage["name"]: stage["status"] for stage in report["stages"]}


COMPLETE = ("complete", "done", None)


def verdict(report):
    return report["outcome"], report["stage"], report["reason"]
