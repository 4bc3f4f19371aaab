"""Reads the samples of a trace back into stacks, with none of the product's code."""

import re
from collections import defaultdict
from typing import NamedTuple

from traces import end, start

ROW_OFFSET = 20_000_000


class Frame(NamedTuple):
    function: str
    file: str
    line: int


class Stretch(NamedTuple):
    """A thread's equal samples in a row."""

    pid: int
    tid: int
    frames: tuple[Frame, ...]  # outermost first
    state: str
    span: dict

    @property
    def functions(self):
        return [frame.function for frame in self.frames]

    @property
    def samples(self):
        return self.span["args"]["samples"]


def stretches(spans):
    open_frames = defaultdict(list)
    for span in sorted(spans, key=lambda span: (start(span), -end(span))):
        stack = open_frames[span["pid"], span["tid"]]
        while stack and stack[-1][0] <= start(span):
            stack.pop()
        if parts := re.fullmatch(r"(.*?) \((.*):(\d+)\)", span["name"], re.DOTALL):
            stack.append((end(span), Frame(parts[1], parts[2], int(parts[3]))))
        else:
            frames = tuple(frame for _, frame in stack)
            yield Stretch(span["pid"], span["tid"] - ROW_OFFSET, frames, span["name"][1:-1], span)


def counts_in(report):
    """The samples, their rate and the discarded ones, as the report's source gives them."""
    return [int(number) for number in re.findall(r"\d+", report["sources"]["samples"]["message"])]
