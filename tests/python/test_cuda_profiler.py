"""`sidetrace run --cuda-profiler`, with the real PyTorch and CUDA runtime, and with the fakes."""

import json
from pathlib import Path

import pytest

import fake_cuda
from jobs import cli, nvtx_headers, run, script
from traces import load, verdict


def traces_in(directory):
    found = [load(path) for path in Path(directory).glob("*.json*")]
    return sorted(found, key=lambda trace: trace.json["baseTimeNanoseconds"] + 1000 * first(trace))


def first(trace):
    return trace.recorded()[0]["ts"]


def as_frameworks_do():
    """Without a driver the calls fail, so this leaves out the checks of torch.cuda.profiler."""
    import os

    import torch

    cudart, ones = torch._C._cudart, torch.ones(3)
    os.chdir("/")
    results = [cudart.cudaProfilerStop()]
    for operation in (torch.sin, torch.cos):
        ones.neg()
        results += [cudart.cudaProfilerStart(), cudart.cudaProfilerStart()]
        operation(ones)
        results += [cudart.cudaProfilerStop()]
    ones.neg()
    return [int(result) for result in results]


@pytest.mark.usefixtures("_addon")
def test_each_range_of_pytorchs_calls_is_one_exact_trace():
    options = "--cuda-profiler-output", "out", "--cuda-profiler-shapes", "true"
    result = cli("run", *options, "--", *script(as_frameworks_do))
    assert result.stdout == run(script(as_frameworks_do)).stdout
    traces = traces_in("out")
    assert [trace.names() for trace in traces] == [["aten::sin"], ["aten::cos"]]
    for trace in traces:
        assert verdict(trace.report)[0] == "complete"
        assert trace.recorded()[0]["args"]["Input Dims"] == [[3]]
    assert all(str(path.absolute()) in result.stderr for path in Path("out").iterdir())


def test_a_c_program_that_knows_nothing_of_sidetrace():
    Path("program.c").write_text("""
        #include <nvtx3/nvToolsExt.h>
        int cudaProfilerStart(void), cudaProfilerStop(void);
        int main(void)
        {
            int result = cudaProfilerStart();
            nvtxMarkA("inside");
            cudaProfilerStop();
            nvtxMarkA("after");
            return result;
        }""")
    runtime = fake_cuda.packaged("nvidia/cu13/lib/libcudart.so.13")
    flags = f"-I{nvtx_headers()}", runtime, f"-Wl,-rpath,{runtime.parent}", "-ldl"
    run(["cc", "program.c", *flags, "-o", "program"])
    status = run(["./program"], status=None).returncode
    cli("run", "--", "./program", status=status)
    assert traces_in(".") == []
    cli("run", "--cuda-profiler", "--", "./program", status=status)
    assert [trace.names() for trace in traces_in(".")] == [["inside"]]


WORKER = """
import ctypes
from fake_cuda import Cuda

cuda, process = Cuda(initialise=False), ctypes.CDLL(None)
assert process.cuProfilerStart() == 1  # the driver's own answer
cuda.launch("inside", end_ns=10**8)
process.cuProfilerStop()
cuda.launch("after")
"""


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_servers_worker_captures_its_own_kernels(method):
    def server(method, program):
        import multiprocessing

        worker = multiprocessing.get_context(method).Process(target=exec, args=[program])
        worker.start()
        worker.join()
        return worker.exitcode, worker.pid

    result = cli("run", "--cuda-profiler", "--", *script(server, method, WORKER))
    (trace,) = traces_in(".")
    assert json.loads(result.stdout) == [0, trace.report["pid"]]
    assert (trace.report["outcome"], trace.counts("kernel")) == ("complete", {"inside": 1})


def test_a_start_during_another_capture_says_so_and_leaves_that_alone():
    def job():
        import ctypes

        import sidetrace

        with sidetrace.record(output="own.json") as capture:
            ctypes.CDLL(None).cudaProfilerStart()
            ctypes.CDLL(None).cudaProfilerStop()
            sidetrace.instant("later")
        capture.wait()

    result = cli("run", "--cuda-profiler", "--", *script(job))
    assert "cudaProfilerStart begins no capture: Another capture" in result.stderr
    assert [trace.names() for trace in traces_in(".")] == [["later"]]


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [("output", "t.json", "must be a directory"), ("activities", "kernels", "unknown activity")],
)
def test_a_bad_option_is_refused_before_the_job_runs(option, value, cause):
    result = cli("run", f"--cuda-profiler-{option}", value, "--", "touch", "ran", status=2)
    assert (cause in result.stderr, Path("ran").exists()) == (True, False)
