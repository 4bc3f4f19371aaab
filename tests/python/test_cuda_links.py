"""Which work belongs to a capture, and to which call, operator and collective."""

from collections import Counter

import pytest

import fake_cuda
from fake_cuda import RELEASES
from jobs import result_of
from test_cuda import kernels
from test_pytorch_details import build_announcer
from traces import COMPLETE, end, load, start, verdict

pytestmark = pytest.mark.usefixtures("cuda")
# A job that waits in vain then fails its test.
LONGEST_WAIT = {"SIDETRACE_GPU_WAIT": "10m"}


def linked(path="t.json"):
    """The names of the work at which a flow ends."""
    trace = load(path)
    ends = {(flow["pid"], flow["tid"], flow["ts"]) for flow in trace.of_phase("f")}
    return [s["name"] for s in trace.slices() if (s["pid"], s["tid"], s["ts"]) in ends]


def test_work_from_before_the_window_is_kept_if_it_runs_inside():
    def job():
        import time

        import sidetrace
        from fake_cuda import MEMCPY, Cuda, wait_until, work

        cuda = Cuda()
        capture = sidetrace.capture(start_step=1, output="t.json")
        capture.wait_for("ready")
        now = time.monotonic_ns()
        soon = now + 10**9
        cuda.launch("over by then", start_ns=now - 2000, end_ns=now - 1000)
        cuda.launch("running", start_ns=now - 500, end_ns=soon - 1000)
        cuda.launch("queued", start_ns=soon, end_ns=soon + 1000)
        cuda.call("cudaMemcpyAsync", work(MEMCPY, start_ns=soon + 2000, end_ns=soon + 3000))
        sidetrace.step()
        wait_until(lambda: time.monotonic_ns() > soon + 3000)
        cuda.launch("inside")
        return cuda.finish(capture)

    report = result_of(job, env=LONGEST_WAIT)
    assert (verdict(report), linked()) == (COMPLETE, ["inside"])
    assert kernels() == ["running", "queued", "inside"]
    assert len(load("t.json").spans(category="gpu_memcpy")) == 1
    assert "3 kernels or copies have no launch" in report["sources"]["cuda"]["message"]


def test_work_that_no_call_announces_follows_the_window_and_toggles_by_its_time():
    def job():
        import time

        import sidetrace
        from fake_cuda import KERNEL, Cuda, work

        def run(name):
            now = time.monotonic_ns()
            cuda.queue_unannounced(work(KERNEL, name, start_ns=now, end_ns=now + 10))

        cuda = Cuda(is_busy=True)
        with sidetrace.record(output="t.json") as capture:
            cuda.launch("keeps tracing on")
            for _ in range(5):
                run("on")
                with sidetrace.paused("kernel"):
                    run("off")
        run("after")
        cuda.state.is_busy = False
        return cuda.finish(capture)

    report = result_of(job, env=LONGEST_WAIT)
    assert (verdict(report), linked()) == (COMPLETE, ["keeps tracing on"])
    assert Counter(kernels()) == {"keeps tracing on": 1, "on": 5}
    assert "5 kernels or copies have no launch" in report["sources"]["cuda"]["message"]


def test_unannounced_work_hides_no_loss():
    def job():
        import sidetrace
        from fake_cuda import KERNEL, Cuda, wait_until, work

        cuda = Cuda()
        with sidetrace.record(output="t.json") as capture:
            cuda.call("cudaLaunchKernel")
            cuda.call("cudaGraphLaunch")
            cuda.queue_unannounced(work(KERNEL, "internal"))
            wait_until(lambda: capture.report.events == 3)
        return cuda.finish(capture)

    report = result_of(job, env={"SIDETRACE_GPU_WAIT": "100ms"})
    assert (report["outcome"], report["dropped"], kernels()) == ("partial", 2, ["internal"])


def test_a_launch_that_was_toggled_off_stays_out_whenever_it_runs():
    def job():
        import time

        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda(is_busy=True)
        with sidetrace.record(output="t.json") as capture:
            cuda.launch("on")
            soon = time.monotonic_ns() + 10**8
            with sidetrace.paused("gpu"):
                cuda.launch("off", start_ns=soon, end_ns=soon + 1000)
            cuda.state.is_busy = False
            wait_until(lambda: time.monotonic_ns() > soon + 1000)
        return cuda.finish(capture)

    assert (verdict(result_of(job)), kernels()) == (COMPLETE, ["on"])


@pytest.mark.parametrize("detach", ["0", "1"])
@pytest.mark.parametrize("release", ["13.0", "13.1"])
def test_a_graph_shows_in_repeated_captures_also_with_wrong_correlations(release, detach):
    def job(version):
        import sidetrace
        from fake_cuda import KERNEL, Cuda, work

        def replay(name):  # mostly after the window has closed
            nodes = (work(KERNEL, name, graph=1, end_ns=10**7) for _ in range(3))
            cuda.call("cudaGraphLaunch", *nodes)

        cuda = Cuda(version=version)
        reports = []
        for number in range(3):
            with sidetrace.record(output=f"{number}.json") as capture:
                replay("first")
                with sidetrace.paused("gpu"):
                    replay("off")
                replay("second")
            replay("after")
            reports.append(cuda.finish(capture))
        return reports

    env = LONGEST_WAIT | {"SIDETRACE_CUPTI_DETACH": detach}
    for number, report in enumerate(result_of(job, RELEASES[release], env=env)):
        is_wrong = release == "13.0" and number > 0
        assert verdict(report) == COMPLETE
        assert kernels(f"{number}.json") == ["first"] * 3 + ["second"] * 3
        assert len(linked(f"{number}.json")) == (0 if is_wrong else 6)
        assert ("6 kernels or copies" in (report["sources"]["cuda"]["message"] or "")) == is_wrong


@pytest.mark.parametrize("disorder", ["another thread overtakes", "a stream capture is open"])
def test_a_graph_with_wrong_correlations_is_not_mistaken_for_a_later_one(disorder):
    def job(version, disorder):
        import threading

        import sidetrace
        from fake_cuda import KERNEL, Cuda, work

        def replay(name, **fields):
            cuda.call("cudaGraphLaunch", *(work(KERNEL, name, **fields) for _ in range(3)))

        cuda = Cuda(version=version)
        for _ in range(2):
            with sidetrace.record(output="t.json") as capture:
                if disorder == "a stream capture is open":
                    cuda.call("cudaStreamBeginCapture")
                replay("inside", graph=1, end_ns=5 * 10**7)
            if disorder == "a stream capture is open":
                cuda.call("cudaStreamEndCapture")
            else:
                later = {"name": "after", "graph": 2, "stream": 8}
                (thread := threading.Thread(target=replay, kwargs=later)).start()
                thread.join()
            report = cuda.finish(capture)
        return report

    assert verdict(result_of(job, RELEASES["13.0"], disorder, env=LONGEST_WAIT)) == COMPLETE
    assert kernels().count("inside") == 3


def collectives(announcer, nccl):
    """PyTorch's record_param_comms and NCCL's ranges are real. Without a communicator NCCL launches
    nothing, but warns from inside its range, and the fake's launch is made there."""
    import ctypes

    import sidetrace
    from fake_cuda import MEMCPY, Cuda, work

    cuda, libc, pointer = Cuda(), ctypes.CDLL(None), ctypes.c_void_p

    @ctypes.CFUNCTYPE(ctypes.c_ssize_t, pointer, pointer, ctypes.c_size_t)
    def launch_on_a_warning(_cookie, _text, length):
        while names:
            cuda.launch(names.pop())
            cuda.call("cudaMemcpyAsync", work(MEMCPY))
        return length

    class StreamFunctions(ctypes.Structure):
        _fields_ = tuple((name, pointer) for name in ("read", "write", "seek", "close"))

    libc.fopencookie.restype = pointer
    functions = StreamFunctions(write=ctypes.cast(launch_on_a_warning, pointer))
    stdout = pointer.in_dll(libc, "stdout")
    stdout.value = libc.fopencookie(None, b"w", functions)
    libc.setbuf(stdout, None)
    torch = __import__("torch")  # which loads NCCL
    announcer, nccl, names = ctypes.CDLL(announcer), ctypes.CDLL(nccl), []

    def all_reduce(name):
        names.append(name)
        nccl.ncclAllReduce(None, None, ctypes.c_size_t(1), 0, 0, None, None)

    @ctypes.CFUNCTYPE(None)
    def collective():
        with torch.profiler.record_function("nccl:all_to_all"):
            all_reduce("through PyTorch")

    with sidetrace.record(output="t.json") as capture:
        announcer.announce(collective)
        all_reduce("direct")
    return cuda.finish(capture)


@pytest.mark.usefixtures("_addon")
def test_a_kernel_inside_the_real_nccls_range_has_pytorchs_collective(cuda):
    nccl = str(fake_cuda.packaged("nvidia/nccl/lib/libnccl.so.2"))
    env = {"NCCL_DEBUG": "WARN", "SIDETRACE_CUPTI": f"{cuda}/libcupti.so.13"}  # not the real one
    report = result_of(collectives, build_announcer(), nccl, env=env)
    assert verdict(report) == COMPLETE
    trace = load("t.json")
    ranges = trace.spans("ncclAllReduce", "user_annotation")
    (collective,) = trace.spans("record_param_comms")
    through_pytorch, direct = trace.spans(category="kernel")
    for around, launch in zip(ranges, trace.spans("cudaLaunchKernel"), strict=True):
        assert around["args"]["domain"] == "NCCL"
        assert start(around) < start(launch) < end(around)
    assert through_pytorch["args"]["External id"] == collective["args"]["External id"]
    assert direct["args"]["External id"] == ranges[1]["args"]["External id"]
    on_gpu = [span["name"] for span in trace.spans(category="gpu_user_annotation")]
    assert on_gpu == ["nccl:all_to_all", "ncclAllReduce"]

    expected = {"Collective name": "all_to_allv", "In msg nelems": 8, "Out msg nelems": 16}
    expected |= {"dtype": "Half", "In split size": "[3, 5]", "Out split size": "[3, 5]", "Seq": 7}
    expected |= {"Group size": 2, "Process Group Name": "2", "Process Group Ranks": "[0, 2]"}
    expected |= {"Process Group Description": "experts"}
    assert {key: through_pytorch["args"].get(key) for key in expected} == expected
    assert "Rank" in collective["args"].keys() - through_pytorch["args"].keys()
    for other in (direct, *trace.spans(category="gpu_memcpy")):
        assert not other["args"].keys() & expected.keys()
