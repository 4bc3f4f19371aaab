"""For a rehearsal of tests/gpu/trial.py, with its launches on the fakes.

This shows that the trial's jobs, checks and recorder work. It shows nothing about a GPU.
With FAKE_DEVICE_USES_TORCH, the models of tests/gpu/device.py also run, on the CPU.
"""

import contextlib
import ctypes
import importlib
import json
import math
import multiprocessing
import os
import time
from array import array
from pathlib import Path

import sidetrace
from fake_cuda import KERNEL, MEMCPY, NOT_READY, RELEASES, Cuda, wait_until, work
from kineto_replay import Operators


class WithoutTorch:
    """Each of the trial's jobs would spend most of its time on importing it."""

    def train(self, batch):
        pass

    def ask_for_too_much(self):
        """There is no allocator."""

    def batches(self, count):
        def load():
            with self.span("aten::stack"):
                pass

        for _ in range(2):
            worker = multiprocessing.get_context("fork").Process(target=load)
            worker.start()
            worker.join()
        return range(count)

    def compiled_step(self):
        return lambda: None

    def sin(self, of):
        return array("d", map(math.sin, of or [1]))

    def cos(self, of):
        return array("d", map(math.cos, of or [1]))


USES_TORCH = "FAKE_DEVICE_USES_TORCH" in os.environ


class Device(importlib.import_module("device").Device if USES_TORCH else WithoutTorch):
    name = "cpu"
    compiler = "eager"
    width = 16

    def __init__(self):
        super().__init__()
        self.cuda, self.operators = Cuda(version=RELEASES["13.0"]), Operators()
        self.idle_ns, self.nodes, self.profiled = 0, None, None

    @staticmethod
    def describe():
        return "No GPU: fakes of CUDA 13.0"

    @staticmethod
    def cupti():
        return os.path.join(os.environ["FAKE_CUDA"], "libcupti.so.13")

    @contextlib.contextmanager
    def span(self, name, category="cpu_op", args=None):
        event = {"name": name, "cat": category, "args": args or {}}
        self.operators.begin(event)
        yield
        self.operators.end(event)

    def queue(self, function, works):
        works = [] if self.nodes is not None else works
        for each in works:
            each.start_ns = max(self.idle_ns, time.monotonic_ns() + 100_000)
            self.idle_ns = each.end_ns = each.start_ns + each.end_ns
            if self.profiled is not None:
                self.profiled.append(each)
        self.cuda.call(function, *works)

    def launch(self, operator, kernel, duration_ns=1000):
        with self.span(operator):
            if self.nodes is not None:
                self.nodes.append(kernel)
            self.queue("cudaLaunchKernel", [work(KERNEL, kernel, end_ns=duration_ns)])

    def train(self, batch=None):
        with sidetrace.span("forward"):
            self.launch("aten::addmm", "gemm")
        if batch is not None:
            super().train(batch)
            sidetrace.instant("[memory]", **{"Device Type": 1})
        time.sleep(0.01)  # so that a step's time is steady

    def compiled_step(self):
        step = super().compiled_step()
        kernels = {"aten::cudnn_convolution": "conv", "aten::mm": "gemm", "Compiled": "triton_0"}
        return lambda: (step(), [self.launch(*each) for each in kernels.items()])

    def sin(self, of=None):
        self.launch("aten::sin", "sin_kernel")
        return super().sin(of)

    def cos(self, of=None):
        self.launch("aten::cos", "cos_kernel")
        return super().cos(of)

    def negate(self):
        self.queue("cudaLaunchKernel", [work(KERNEL, "neg_kernel")])

    def copy_on_device(self):
        self.queue("cudaMemcpyAsync", [work(MEMCPY, bytes=2**16, detail=(8, 3, 3))])
        assert self.cuda.state.unsafe_disables == 0

    def synchronize(self):
        wait_until(lambda: not self.is_busy())

    def is_busy(self):
        return time.monotonic_ns() < self.idle_ns

    def spinner(self):
        return lambda seconds: self.launch("spin", "spin_kernel", int(1e9 * seconds))

    def copier(self, size):
        fields = {"bytes": size, "detail": (1, 2, 3), "end_ns": 10**6}
        return lambda: self.queue("cudaMemcpyAsync", [work(MEMCPY, **fields)])

    def poller(self):
        return lambda: self.cuda.call("cudaEventQuery", result=NOT_READY)

    @contextlib.contextmanager
    def graph(self):
        self.cuda.call("cudaStreamBeginCapture")
        nodes = self.nodes = []
        yield lambda: self.queue("cudaGraphLaunch", [work(KERNEL, name, graph=1) for name in nodes])
        self.nodes = None
        self.cuda.call("cudaStreamEndCapture")

    def collective(self, size):
        args = {"Collective name": "allreduce", "In msg nelems": size}
        args |= {"Group size": 1, "Process Group Description": "default_pg"}

        def all_reduce():
            with self.span("record_param_comms", args=args), sidetrace.span("nccl:all_reduce"):
                if "FAKE_DEVICE_HANGS" in os.environ and self.cuda.state.kinds > 0:
                    time.sleep(3600)
                self.queue("cudaLaunchKernel", [work(KERNEL, "oneRankReduce")])

        return all_reduce

    @contextlib.contextmanager
    def torch_profiler(self, path, with_cpu=True):
        self.profiled = []
        yield
        spans = [
            {"ph": "X", "cat": "kernel", "name": each.name.decode(), "pid": 0, "tid": 7}
            | {"ts": each.start_ns / 1000, "dur": (each.end_ns - each.start_ns) / 1000}
            for each in self.profiled
        ]
        self.profiled = None
        Path(path).write_text(json.dumps({"traceEvents": spans}))

    @contextlib.contextmanager
    def profiler_range(self):
        ctypes.CDLL(None).cuProfilerStart()
        yield
        ctypes.CDLL(None).cuProfilerStop()
