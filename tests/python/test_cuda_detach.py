"""What becomes of CUPTI after a capture. The fake aborts if it is finalised at a bad moment."""

import pytest

from fake_cuda import RELEASES
from jobs import result_of
from test_cuda import kernels, with_trouble
from traces import COMPLETE, verdict

pytestmark = pytest.mark.usefixtures("cuda")
DETACH = {"SIDETRACE_CUPTI_DETACH": "1"}


@pytest.mark.parametrize(
    ("release", "env", "told"),
    [
        ("13.2", {}, "SIDETRACE_CUPTI_DETACH=1"),
        ("13.2", {"SIDETRACE_CUPTI_DETACH": "0"}, "SIDETRACE_CUPTI_DETACH=1"),
        ("12.4", DETACH, "before CUDA 12.6"),
    ],
)
def test_the_report_says_when_cupti_stays_attached(release, env, told):
    report, after = result_of(with_trouble, {"version": RELEASES[release]}, env=env)
    source = report["sources"]["cuda"]
    assert (verdict(report), source["status"], source["reason"]) == (COMPLETE, "ok", "attached")
    assert told in source["message"]
    left = ("is_subscribed", "kinds", "lent_bytes", "finalizations")
    assert [after[key] for key in left] == [0, 0, 0, 0]


def test_graphs_are_recorded_in_repeated_captures_and_nothing_stays_attached():
    def job():
        import sidetrace
        from fake_cuda import KERNEL, Cuda, work

        cuda = Cuda()
        cuda.call("cudaStreamBeginCapture")
        results = []
        for number in range(3):
            with sidetrace.record(output=f"{number}.json") as capture:
                if number > 0:
                    cuda.call("cudaStreamBeginCapture")
                cuda.call("cudaLaunchKernel")  # it only joins the graph
                cuda.call("cudaStreamEndCapture")
                cuda.call("cudaGraphLaunch", *(work(KERNEL, name, graph=1) for name in "ab"))
            report, state = cuda.finish(capture), cuda.state
            reason = report.sources["cuda"].reason
            results.append([report.outcome, reason, state.is_attached, state.finalizations])
        calls = cuda.state.calls
        cuda.launch("unwatched")
        return results, cuda.state.calls - calls

    assert result_of(job, env=DETACH) == [[["complete", None, 0, n] for n in (1, 2, 3)], 0]
    assert [kernels(f"{number}.json") for number in range(3)] == [["a", "b"]] * 3


@pytest.mark.parametrize("when", ["before", "before, and idle", "inside", "after"])
def test_cupti_is_not_finalised_inside_a_stream_capture(when):
    def job(when):
        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda()
        if when.startswith("before"):
            cuda.call("cudaStreamBeginCapture")
        with sidetrace.record(output="t.json") as capture:
            if when == "before":
                cuda.call("cudaLaunchKernel")
            elif when != "before, and idle":
                cuda.launch("ran")
            if when == "inside":
                cuda.call("cudaStreamBeginCapture")
        if when == "after":
            wait_until(lambda: cuda.state.kinds == 0)
            cuda.call("cudaStreamBeginCapture")
        wait_until(lambda: cuda.call("cudaLaunchKernel") and capture.report.outcome)
        return capture.report.sources["cuda"].message, cuda.state.finalizations

    message, finalizations = result_of(job, when, env=DETACH | {"SIDETRACE_GPU_WAIT": "200ms"})
    assert ("stays attached" in message, finalizations) == (True, 0)


def test_only_a_thread_that_launches_finalises():
    def job():
        from concurrent.futures import ThreadPoolExecutor

        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda()
        with sidetrace.record(output="t.json") as capture:
            cuda.launch("last")
        with ThreadPoolExecutor(1) as watchdog:
            watchdog.submit(
                wait_until, lambda: cuda.call("cudaEventQuery") and capture.report.outcome
            )
        return capture.report.sources["cuda"].reason, cuda.state.is_subscribed

    assert (result_of(job, env=DETACH), kernels()) == (["attached", 0], ["last"])


def test_a_child_forked_while_cupti_is_to_be_detached_leaves_it_alone():
    def job():
        import os
        import time

        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda()
        with sidetrace.record(output="t.json") as capture:
            cuda.launch("k")
        detaching = len(cuda.functions) - 1  # every function of the runtime is then watched
        state = cuda.state
        wait_until(
            lambda: (not state.kinds and state.callbacks == detaching) or capture.report.outcome
        )
        time.sleep(0.05)
        if os.fork() == 0:
            cuda.call("cudaGetDevice")
            os._exit(0)
        cuda.finish(capture)
        return os.wait()[1]

    assert result_of(job, env=DETACH) == 0
