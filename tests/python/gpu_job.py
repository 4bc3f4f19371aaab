"""Simulates a host that feeds a GPU, and gives Kineto's trace of it. Times are microseconds."""

import contextlib
import itertools
import json
from collections import defaultdict

from jobs import cli_json
from made_traces import HOST, sampled, span, write

MS = 1000
AUTOGRAD = HOST + 1
LAUNCH, LATENCY = 5, 5
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


class GpuJob:
    def __init__(self):
        self.events, self.now, self.tid = [], 0, HOST
        self.free = defaultdict(int)  # when each stream is
        self.ids, self.steps = itertools.count(1), itertools.count(1)

    @contextlib.contextmanager
    def inside(self, name, cat="cpu_op", **args):
        event = span(name, self.now, 0, cat, tid=self.tid, **args)
        event["args"]["External id"] = next(self.ids)
        self.events.append(event)
        self.now += 1
        yield event
        self.now += 1
        event["dur"] = self.now - event["ts"]

    @contextlib.contextmanager
    def step(self):
        began = self.now
        yield
        name = f"ProfilerStep#{next(self.steps)}"
        self.events.append(span(name, began, self.now - began, "user_annotation"))

    @contextlib.contextmanager
    def line(self, number, function="main"):
        began = self.now
        yield
        self.events += sampled([f"{function} (train.py:{number})"], began, self.now - began)

    @contextlib.contextmanager
    def on_thread(self, tid):
        self.tid, before = tid, self.tid
        yield
        self.tid = before

    def call(self, name, duration):
        link = {"correlation": 10**6 + next(self.ids)}
        self.events.append(span(name, self.now, duration, "cuda_runtime", tid=self.tid, **link))
        self.now += duration
        return link

    def queue(self, name, duration, link, stream=7, after=0, **args):
        start = max(self.now + LATENCY, self.free[stream], after)
        category = "gpu_memcpy" if name.startswith("Memcpy") else "kernel"
        self.events.append(span(name, start, duration, category, 0, stream, **link, **args))
        self.events[-1]["args"]["stream"] = stream
        self.free[stream] = start + duration

    def launch(self, name, duration, **more):
        self.queue(name, duration, self.call("cudaLaunchKernel", LAUNCH), **more)

    def op(self, name, duration, kernel="kernel", host=0, **more):
        with self.inside(name):
            self.now += host
            self.launch(kernel, duration, **more)

    def synchronise(self, name="cudaDeviceSynchronize"):
        self.call(name, max(0, *self.free.values(), self.now) - self.now + 2)

    def item(self):
        with self.inside("aten::item"), self.inside("aten::_local_scalar_dense"):
            self.queue("Memcpy DtoH (Device -> Pinned)", 2, self.call("cudaMemcpyAsync", LAUNCH))
            self.synchronise("cudaStreamSynchronize")

    def pageable_copy(self, duration):
        with self.inside("aten::to"), self.inside("aten::copy_"):
            link = self.call("cudaMemcpyAsync", 0)
            call = self.events[-1]
            self.queue("Memcpy HtoD (Pageable -> Device)", duration, link)
            self.now = self.free[7] + 2
            call["dur"] = self.now - call["ts"]

    def collective(self, name, ranks, until, elements=1000, kernel=ALL_REDUCE):
        group = {"Process Group Name": "-".join(map(str, ranks)), "Group size": len(ranks)}
        message = {"Collective name": name, "In msg nelems": elements, "dtype": "Float"}
        with self.inside("record_param_comms", **group, **message):
            link = self.call("cudaLaunchKernel", LAUNCH)
            self.queue(kernel, until - max(self.now + LATENCY, self.free[7]), link)

    def write(self, path="t.json", rank=0, **members):
        return write(path, self.events, distributedInfo={"rank": rank}, **members)

    def summary(self, *flags, **members):
        (summary,) = cli_json("summary", self.write(**members), *flags)
        return summary

    def rows(self, view, *flags, **members):
        return {row["name"]: row for row in self.summary("--by", view, *flags, **members)["rows"]}


def repeated(body, steps=4):
    job = GpuJob()
    for _ in range(steps):
        with job.step():
            body(job)
    return job


def shapes(sizes, types="float", values=None):
    return {
        "Input Dims": json.loads(json.dumps(sizes)),
        "Input type": [types] * len(sizes),
        "Concrete Inputs": values or [""] * len(sizes),
    }


def kinds(summary):
    return [finding["kind"] for finding in summary["findings"]]
