"""Builds the fakes of NVIDIA's libraries in tests/fakes, and plays a CUDA job on them."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

RUNTIME, DRIVER = 2, 1
MEMCPY, MEMSET, KERNEL, OVERHEAD, MEMCPY2, EVENT, WAIT = 1, 2, 10, 17, 22, 36, 38
# What cuptiGetVersion gives.
RELEASES = {"12.1": 18, "12.4": 22, "12.6": 24, "12.8": 26, "12.9": 28}
RELEASES |= {"13.0": 130001, "13.1": 130101, "13.2": 130202}
NOT_READY = 600
FUNCTIONS = {
    "cudaGetDevice_v3020": 17,
    "cudaMalloc_v3020": 20,
    "cudaMemcpyAsync_v3020": 41,
    "cudaMemsetAsync_v3020": 51,
    "cudaStreamSynchronize_v3020": 131,
    "cudaEventRecord_v3020": 135,
    "cudaEventQuery_v3020": 138,
    "cudaStreamWaitEvent_v3020": 147,
    "cudaDeviceSynchronize_v3020": 165,
    "cudaLaunchKernel_v7000": 211,
    "cudaStreamBeginCapture_v10000": 315,
    "cudaStreamEndCapture_v10000": 319,
    "cudaGraphLaunch_v10000": 311,
    "cuLaunchKernel": 307,
}


def packaged(path):
    """A file or directory of the packages that come with PyTorch."""
    return next(found for directory in sys.path if (found := Path(directory, path)).exists())


def real_cupti(release):
    """NVIDIA's own library. Those up to 13.1 answer some calls without a driver."""
    return next(packaged(f"cupti-{release}").rglob("libcupti.so.1?"))


def build(directory):
    """Returns the environment of a job that uses the fakes."""
    fakes = Path(__file__).parents[1] / "fakes"
    compiler = ["cc", "-O2", "-g", "-shared", "-fPIC", "-pthread"]
    for headers in ("nvidia/cu13/include", "triton/backends/nvidia/include"):
        compiler += ["-isystem", packaged(headers)]
    driver = directory / "libcuda.so.1"
    subprocess.run(
        [*compiler, "-Wl,-soname,libcuda.so.1", "-o", driver, fakes / "cuda_driver.c"], check=True
    )
    cupti = ["-Wl,-Bsymbolic", "-o", directory / "libcupti.so.13", *fakes.glob("cupti_*.c"), driver]
    subprocess.run([*compiler, *cupti], check=True)
    for name in ("cupti_recorder", "cupti_player"):
        source = fakes.parent / f"gpu/{name}.c"
        subprocess.run(
            [*compiler, "-D_GNU_SOURCE", "-o", directory / f"lib{name}.so", source], check=True
        )
    return {"FAKE_CUDA": str(directory), "PYTHONPATH": str(Path(__file__).parent)}


def _integers(names):
    return [(name, ctypes.c_int64) for name in names.split()]


class Work(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        *_integers("kind start_ns end_ns device stream"),
        ("grid", ctypes.c_int64 * 3),
        ("block", ctypes.c_int64 * 3),
        *_integers("registers shared_memory bytes"),
        ("detail", ctypes.c_int64 * 3),
        *_integers("graph node"),
    )


class State(ctypes.Structure):
    _fields_ = _integers(
        "version is_taken is_busy drift_ns loses_times hides_running keeps_buffers foreign_kinds"
        " dump_fd holds_callbacks calls is_attached is_subscribed kinds callbacks subscriptions"
        " finalizations dropped kept lent_bytes most_lent_bytes open_launches unsafe_disables"
    )


def work(kind, name="", **fields):
    usual = {"end_ns": 1000, "stream": 7, "grid": (1, 1, 1), "block": (32, 1, 1)}
    return Work(name=name.encode(), kind=kind, **usual | fields)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.001)


class Cuda:
    def __init__(self, initialise=True, functions=FUNCTIONS, **state):
        directory = Path(os.environ["FAKE_CUDA"])
        self.driver = ctypes.CDLL(str(directory / "libcuda.so.1"))
        self.cupti = ctypes.CDLL(str(directory / "libcupti.so.13"))
        self.state = State.in_dll(self.cupti, "fake_state")
        for name, value in state.items():
            setattr(self.state, name, value)
        self.functions = {}
        for name, number in functions.items():
            plain = name.rpartition("_v")[0] or name
            self.functions[plain] = (RUNTIME if name.startswith("cuda") else DRIVER, number)
            self.cupti.fake_define(*self.functions[plain], name.encode())
        if initialise:
            self.driver.cuInit(0)
            self.driver.fake_create_context()

    def enter(self, function, device=0):
        return self.cupti.fake_enter(*self.functions[function], device)

    def exit(self, function, correlation, *works, result=0):
        inner = 307 if function == "cudaLaunchKernel" else 0
        array, count = (Work * len(works))(*works), ctypes.c_size_t(len(works))
        self.cupti.fake_exit(*self.functions[function], inner, correlation, array, count, result)

    def call(self, function, *works, result=0):
        correlation = self.enter(function, works[0].device if works else 0)
        self.exit(function, correlation, *works, result=result)
        return correlation

    def launch(self, name, **fields):
        return self.call("cudaLaunchKernel", work(KERNEL, name, **fields))

    def queue_unannounced(self, work):
        self.cupti.fake_queue_unannounced(ctypes.byref(work))

    def repeat(self, function, works, times):
        array, count = (Work * len(works))(*works), ctypes.c_size_t(len(works))
        self.cupti.fake_repeat(self.functions[function][1], array, count, ctypes.c_int64(times))

    def finish(self, capture):
        """Stops it, and goes on making calls as a job would."""
        capture.stop()
        wait_until(lambda: self.call("cudaGetDevice") and capture.report.outcome)
        return capture.wait()
