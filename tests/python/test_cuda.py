"""The CUDA source in real processes, against fakes of NVIDIA's libraries."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

import fake_cuda
from fake_cuda import RELEASES
from jobs import ROOT, cli, cli_json, result_of, status_of, wait_until
from perfetto_engine import query
from traces import COMPLETE, end, load, start, verdict

pytestmark = pytest.mark.usefixtures("cuda")
CUDA_12_8, CUDA_13_2 = RELEASES["12.8"], RELEASES["13.2"]


def kernels(path="t.json"):
    return [span["name"] for span in load(path).spans(category="kernel")]


def one_of_each(state, activities="all"):
    import os

    import sidetrace
    from fake_cuda import EVENT, KERNEL, MEMCPY, MEMCPY2, MEMSET, OVERHEAD, WAIT, Cuda, work

    cuda = Cuda(dump_fd=os.open("buffers", os.O_CREAT | os.O_WRONLY), **state)
    cuda.launch("before")
    request = {"output": "t.json", "activities": activities}
    with sidetrace.record(**request) as capture, sidetrace.span("forward"):
        with sidetrace.span("matmul"):
            shape = {"grid": (216, 2, 1), "block": (256, 1, 1), "registers": 64}
            cuda.launch("_Z4gemmIfEvPT_i", shared_memory=49152, device=1, **shape)
        cuda.call("cudaGetDevice")
        cuda.call("cudaMalloc", work(OVERHEAD))
        cuda.call("cuLaunchKernel", work(KERNEL, "triton_fused"))
        cuda.call("cudaMemcpyAsync", work(MEMCPY, bytes=4000, detail=(1, 2, 3)))
        cuda.call("cudaMemcpyAsync", work(MEMCPY2, bytes=8, detail=(10, 3, 3)))
        cuda.call("cudaMemsetAsync", work(MEMSET, bytes=500, detail=(0, 0, 3)))
        cuda.call("cudaMemsetAsync")  # of no bytes, which gives no record
        cuda.call("cudaLaunchKernel", result=9)
        for stream in (7, 9):
            cuda.call("cudaEventRecord", work(EVENT, stream=stream, detail=(0, 5, 0)))
            cuda.call("cudaStreamWaitEvent", work(WAIT, stream=20, detail=(2, 5, 0)))
        cuda.call("cudaDeviceSynchronize", work(WAIT, device=1, stream=-1, detail=(4, 0, 0)))
        cuda.call("cudaGraphLaunch", *(work(KERNEL, name, graph=3) for name in "abc"))
    cuda.launch("after")
    return cuda.finish(capture)


EACH_BY_NAME = "cpu,kernel,gpu_memcpy,gpu_memset,gpu_user_annotation,cuda_runtime,cuda_driver"
EACH_BY_NAME += ",cuda_sync,overhead"


@pytest.mark.parametrize("release", RELEASES)
def test_each_kind_of_activity(release):
    report = result_of(one_of_each, {"version": RELEASES[release]}, EACH_BY_NAME)
    assert (verdict(report), report["sources"]["cuda"]["status"]) == (COMPLETE, "ok")
    check_one_of_each()


@pytest.mark.parametrize("release", RELEASES)
def test_the_default_is_complete_and_has_waits_unless_they_would_slow_the_job(release):
    report = result_of(one_of_each, {"version": RELEASES[release]})
    is_left_out = release in ("12.8", "12.9")
    assert (verdict(report), len(kernels())) == (COMPLETE, 5)
    assert len(load("t.json").spans(category="cuda_sync")) == (0 if is_left_out else 3)
    assert ("cuda_sync is left out" in report["sources"]["cuda"]["message"]) == is_left_out


def test_a_poll_of_an_event_that_is_not_ready_is_no_wait():
    def job():
        import sidetrace
        from fake_cuda import NOT_READY, WAIT, Cuda, work

        cuda = Cuda(is_busy=True)
        with sidetrace.record(output="t.json") as capture:
            for result in (NOT_READY, NOT_READY, 0):
                last = cuda.call("cudaEventQuery", work(WAIT, detail=(1, 5, 0)), result=result)
        cuda.state.is_busy = False
        return last, cuda.finish(capture)

    last, report = result_of(job)
    trace = load("t.json")
    assert [wait["args"]["correlation"] for wait in trace.spans("Event Sync")] == [last]
    assert (verdict(report), trace.counts("cuda_runtime")) == (COMPLETE, {"cudaEventQuery": 3})


def check_one_of_each():
    trace = load("t.json")
    assert sorted(kernels()) == ["a", "b", "c", "triton_fused", "void gemm<float>(float*, int)"]
    (gemm,), (matmul,) = (
        trace.spans("void gemm<float>(float*, int)"),
        trace.spans("matmul", "user_annotation"),
    )
    launch = trace.spans("cudaLaunchKernel")[0]
    assert (gemm["pid"], gemm["tid"], gemm["dur"]) == (1, 7, 1)
    assert gemm["args"] == {
        "External id": matmul["args"]["External id"],
        "device": 1,
        "context": 2,
        "stream": 7,
        "correlation": launch["args"]["correlation"],
        "registers per thread": 64,
        "shared memory": 49152,
        "grid": [216, 2, 1],
        "block": [256, 1, 1],
        "blocks per SM": 4,
        "warps per SM": 32,
        "est. achieved occupancy %": 38,  # shared memory allows 3 blocks
    }
    assert start(matmul) < start(launch) < start(gemm) < end(matmul) + 1000
    assert launch["args"]["External id"] == matmul["args"]["External id"]
    assert trace.spans("a")[0]["args"]["graph id"] == 3
    assert trace.counts("cuda_driver") == {"cuLaunchKernel": 1}
    assert trace.counts("cuda_runtime").total() == 13
    assert trace.counts("gpu_memcpy", "gpu_memset", "overhead") == {
        "Memcpy HtoD (Pinned -> Device)": 1,
        "Memcpy PtoP (Device -> Device)": 1,
        "Memset (Device)": 1,
        "Lazy Function Loading": 1,
    }
    copy = trace.spans(category="gpu_memcpy")[0]["args"]
    assert (copy["bytes"], copy["memory bandwidth (GB/s)"]) == (4000, 4)
    assert [
        (wait["args"]["wait_on_stream"], wait["args"]["wait_on_cuda_event_record_corr_id"])
        for wait in trace.spans("Stream Wait Event")
    ] == [
        (stream, call["args"]["correlation"])
        for stream, call in zip((7, 9), trace.spans("cudaEventRecord"), strict=True)
    ]
    assert [(s["pid"], s["args"]["stream"]) for s in trace.spans("Context Sync")] == [(1, -1)]
    forward, on_gpu = trace.spans("triton_fused") + trace.spans("c"), trace.spans("forward")[1]
    assert (on_gpu["cat"], on_gpu["pid"], on_gpu["tid"]) == ("gpu_user_annotation", 0, 7)
    assert 0 < start(forward[0]) - start(on_gpu) == end(on_gpu) - end(forward[1]) < 0.002
    devices = trace.json["deviceProperties"]
    assert [(each["id"], each["name"], each["numSms"]) for each in devices] == [
        (index, "Fake A100", 108) for index in (0, 1)
    ]


@pytest.mark.peers
def test_perfetto_draws_an_arrow_from_each_call_to_its_work():
    result_of(one_of_each, {})
    arrows, slices, problems = query(
        "t.json",
        "select a.name as call, b.name as work from flow"
        " join slice a on a.id = slice_out join slice b on b.id = slice_in",
        "select count(*) as slices from slice where category != 'python_sample'",
        "select name from stats where value > 0 and severity != 'info'",
    )
    assert (slices, problems) == ([(len(load("t.json").slices()),)], [])
    assert {("cudaGraphLaunch", name) for name in "abc"} < set(arrows)
    assert ("cuLaunchKernel", "triton_fused") in arrows
    assert len(arrows) == 11


def test_work_links_to_its_operator_also_without_the_calls():
    def job():
        import sidetrace
        from fake_cuda import Cuda

        cuda = Cuda()
        with sidetrace.record(output="t.json", activities="kernel,user_annotation") as capture:
            with sidetrace.span("op"):
                cuda.launch("inside")
            cuda.launch("outside")
        return cuda.finish(capture)

    assert result_of(job)["events"] == 3
    trace = load("t.json")
    ids = [trace.spans(name)[0]["args"].get("External id") for name in ("op", "inside", "outside")]
    assert (ids, len(trace.spans()), len(trace.of_phase("s"))) == ([1, 1, None], 3, 1)


def test_steps_are_exact_for_work_from_many_threads_that_comes_late():
    def job():
        import time
        from concurrent.futures import ThreadPoolExecutor

        import sidetrace
        from fake_cuda import KERNEL, Cuda, wait_until, work

        cuda = Cuda(is_busy=True)
        capture = sidetrace.capture(start_step=3, warmup_steps=2, steps=2, output="t.json")
        capture.wait_for("ready")
        watched = 0
        with ThreadPoolExecutor(4) as threads:
            for step in range(7):
                batch = "cudaLaunchKernel", [work(KERNEL, f"step {step}", end_ns=1)], 500
                list(threads.map(lambda _, batch=batch: cuda.repeat(*batch), range(4)))
                watched = cuda.state.callbacks if step == 3 else watched
                time.sleep(0.001)  # so that a step's work begins inside it
                sidetrace.step()
        wait_until(lambda: cuda.state.callbacks < watched)  # stopped, with the device still busy
        assert capture.report.outcome is None
        cuda.state.is_busy = False
        return cuda.finish(capture)

    assert verdict(result_of(job)) == COMPLETE
    assert Counter(kernels()) == {"step 3": 2000, "step 4": 2000}
    assert {span["tid"] for span in load("t.json").spans(category="kernel")} == {7}


def test_work_streams_to_the_journal_and_survives_a_kill(launch):
    def job():
        import sys

        from fake_cuda import Cuda, wait_until

        cuda = Cuda()
        print(flush=True)
        sys.stdin.readline()
        cuda.launch("kept")
        wait_until(lambda: False)

    process = launch(job)
    process.stdout.readline()
    cli("capture", "--until-stopped", "--detach", "-o", "t.json")
    wait_until(lambda: status_of(process)["stage"] == "collect")
    print(file=process.stdin, flush=True)
    wait_until(lambda: status_of(process)["capture"]["events"] == 2)
    process.kill()
    cli("convert", "t.json.partial.sidetrace", "-o", "t.json")
    assert kernels() == ["kept"]


def test_a_toggle_switches_cupti_off_and_holds_from_the_next_launch():
    def job():
        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda(is_busy=True)
        with sidetrace.record(output="t.json") as capture:
            cuda.launch("before")
            watched, across = cuda.state.callbacks, cuda.enter("cudaMalloc")
            with sidetrace.paused("gpu"):
                cuda.launch("while still traced")
                cuda.state.is_busy = False
                wait_until(lambda: cuda.state.kinds == 0 and cuda.state.callbacks < watched)
                cuda.exit("cudaMalloc", across)
                cuda.launch("while off")
            cuda.launch("after")
            for _ in range(200):
                with sidetrace.paused("kernel"):
                    cuda.launch("off again")
                cuda.launch("on again")
        return cuda.finish(capture)

    assert verdict(result_of(job)) == COMPLETE
    assert kernels() == ["before", "after"] + ["on again"] * 200
    assert "unfinished" not in load("t.json").spans("cudaMalloc")[0]["args"]


@pytest.mark.parametrize("end", ["stop", "toggle"])
@pytest.mark.parametrize("category", ["kernel", "gpu_memcpy"])
def test_tracing_stays_on_for_work_that_runs_long(end, category):
    def job(end, category):
        import sidetrace
        from fake_cuda import KERNEL, MEMCPY, Cuda, wait_until, work

        cuda = Cuda()
        kinds = {"kernel": ("cudaLaunchKernel", KERNEL), "gpu_memcpy": ("cudaMemcpyAsync", MEMCPY)}
        function, kind = kinds[category]
        with sidetrace.record(output="t.json") as capture:
            cuda.call(function, work(kind, "long", end_ns=1_300_000_000))
            if end == "toggle":
                with sidetrace.paused("gpu"):
                    wait_until(lambda: cuda.state.kinds == 0)
        cuda.call(function, work(kind, "after", stream=8))
        return cuda.finish(capture)

    assert verdict(result_of(job, end, category, env={"SIDETRACE_GPU_WAIT": "1m"})) == COMPLETE
    assert [span["dur"] for span in load("t.json").spans(category=category)] == [1_300_000]


def test_work_after_the_window_is_not_waited_for():
    def job():
        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda()
        with sidetrace.record(output="t.json") as capture:
            cuda.launch("inside")
            wait_until(lambda: capture.report.events == 2)
        while not capture.report.outcome:  # which the longest wait would keep from ending
            cuda.launch("after", end_ns=10**8, stream=8)
            wait_until(lambda: cuda.state.lent_bytes == 0)
        return capture.report

    assert verdict(result_of(job, env={"SIDETRACE_GPU_WAIT": "10m"})) == COMPLETE
    assert kernels() == ["inside"]


def test_a_device_that_is_never_idle_does_not_hold_up_the_end():
    def job():
        import time

        import sidetrace
        from fake_cuda import Cuda, wait_until

        def launch(name):  # which ends after the next has been queued
            now = time.monotonic_ns()
            cuda.launch(name, start_ns=now, end_ns=now + 10**8)
            wait_until(lambda: time.monotonic_ns() > now + 10**7)

        cuda, launches = Cuda(), 0
        with sidetrace.record(output="t.json") as capture:
            launch("inside")
        while not capture.report.outcome:
            launch("after")
            launches += 1
        return capture.report, launches

    report, launches = result_of(job, env={"SIDETRACE_GPU_WAIT": "10m"})
    assert (verdict(report), kernels()) == (COMPLETE, ["inside"])
    assert launches < 500  # a whole buffer would hold 1,170


@pytest.mark.parametrize("version", [CUDA_12_8, CUDA_13_2])
def test_work_behind_a_straggler_that_fills_the_buffers_spoils_nothing(version):
    def job(version):
        import sidetrace
        from fake_cuda import KERNEL, Cuda, work

        cuda = Cuda(version=version, is_busy=True)
        with sidetrace.record(output="t.json", buffer_size="1MiB") as capture:
            cuda.launch("straggler")
        cuda.repeat("cudaGraphLaunch", [work(KERNEL, "after", end_ns=1)] * 100, 30)
        cuda.state.is_busy = False
        return cuda.finish(capture), cuda.state.dropped, cuda.state.most_lent_bytes

    report, dropped, lent = result_of(job, version, env={"SIDETRACE_GPU_WAIT": "1m"})
    assert (verdict(report), report["dropped"], kernels()) == (COMPLETE, 0, ["straggler"])
    assert dropped > 0 or lent > 2**18


@pytest.mark.parametrize("hides_running", [False, True])
def test_a_graphs_later_kernel_that_outlasts_the_wait_is_a_loss(hides_running):
    def job(hides_running):
        import sidetrace
        from fake_cuda import KERNEL, Cuda, work

        cuda = Cuda(hides_running=hides_running)
        with sidetrace.record(output="t.json") as capture:
            nodes = (work(KERNEL, "k", graph=1, end_ns=ns) for ns in (1, 3600 * 10**9))
            cuda.call("cudaGraphLaunch", *nodes)
        return cuda.finish(capture)

    report = result_of(job, hides_running, env={"SIDETRACE_GPU_WAIT": "100ms"})
    assert (report["outcome"], report["dropped"], kernels()) == ("partial", 1, ["k"])


def test_a_call_that_loses_its_exit_to_a_toggle_hides_no_later_one():
    def job():
        import time

        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda()
        with sidetrace.record(output="t.json") as capture:
            watched = cuda.state.callbacks
            with sidetrace.paused("gpu"):
                wait_until(lambda: cuda.state.callbacks < watched)
                time.sleep(0.1)  # for the rest of the switch
                cuda.cupti.fake_enter_late(*cuda.functions["cudaMalloc"])
            cuda.launch("after")
        return cuda.finish(capture)

    assert verdict(result_of(job)) == COMPLETE
    assert load("t.json").counts("cuda_runtime") == {"cudaLaunchKernel": 1}


def test_calls_that_cupti_makes_itself_neither_block_nor_show():
    def job():
        import sidetrace
        from fake_cuda import FUNCTIONS, Cuda, wait_until

        cuda = Cuda(functions=FUNCTIONS | {"cuCtxSynchronize": 1000})
        with sidetrace.record(output="t.json") as capture:
            traced = cuda.state.kinds
            with sidetrace.paused("kernel"):
                wait_until(lambda: cuda.state.kinds < traced)
            cuda.launch("after")
        return cuda.finish(capture)

    assert verdict(result_of(job)) == COMPLETE
    assert (kernels(), load("t.json").counts("cuda_driver")) == (["after"], {})


def test_the_launch_that_cuda_13_compiles_to_is_recorded():
    def job():
        import sidetrace
        from fake_cuda import KERNEL, RUNTIME, Cuda, work

        cuda = Cuda()
        cuda.cupti.fake_define(RUNTIME, 505, b"__cudaLaunchKernel_v13000")
        cuda.functions["chevrons"] = RUNTIME, 505
        with sidetrace.record(output="t.json") as capture:
            cuda.call("chevrons", work(KERNEL, "k"))
        return cuda.finish(capture)

    assert verdict(result_of(job)) == COMPLETE
    assert (kernels(), load("t.json").counts("cuda_runtime")) == (["k"], {"cudaLaunchKernel": 1})


def with_trouble(state, request=None, launches=10):
    import sidetrace
    from fake_cuda import KERNEL, Cuda, work

    cuda = Cuda(**state)
    capture = sidetrace.capture(output="t.json", **request or {})
    capture.wait_for("warmup")
    with sidetrace.span("cpu work"):
        cuda.repeat("cudaLaunchKernel", [work(KERNEL, "k", end_ns=100)], launches)
    report = cuda.finish(capture)
    return report, {name: getattr(cuda.state, name) for name, _ in cuda.state._fields_}


@pytest.mark.parametrize(
    ("state", "told"),
    [
        ({"is_busy": 1}, "10 came without valid times"),
        ({"is_busy": 1, "hides_running": 1}, "10 launches gave no record within 0.2 s"),
        ({"loses_times": 1}, "10 came without valid times"),
        ({"drift_ns": 3600 * 10**9}, "10 came without valid times"),
        ({"keeps_buffers": 1}, "Another tool"),
    ],
)
def test_work_that_is_lost_is_counted(state, told):
    report, _ = result_of(with_trouble, state, env={"SIDETRACE_GPU_WAIT": "200ms"})
    assert (report["outcome"], report["dropped"], report["events"]) == ("partial", 10, 11)
    assert told in report["message"]
    assert kernels() == []


@pytest.mark.parametrize("release", RELEASES)
def test_repeated_captures_keep_their_first_kernels_also_after_another_tools_clock(release):
    def job(version):
        import ctypes

        import sidetrace
        from fake_cuda import Cuda

        cuda, dropped = Cuda(version=version), []
        cycles = ctypes.CFUNCTYPE(ctypes.c_uint64)(lambda: 2**57)
        for number in range(4):
            if number == 3:
                cuda.cupti.cuptiActivityRegisterTimestampCallback(cycles)
            with sidetrace.record(output="t.json") as capture:
                for _ in range(5):
                    cuda.launch("k")
            dropped.append(cuda.finish(capture).dropped)
        return dropped

    spoilt = 2 if release in ("12.6", "12.8", "12.9", "13.0") else 0  # one for each registration
    assert result_of(job, RELEASES[release]) == [0, 0, 0, spoilt]
    assert kernels() == ["k"] * (5 - spoilt)


def test_a_drifting_device_clock_loses_nothing_and_no_kernel_precedes_its_launch():
    assert verdict(result_of(with_trouble, {"drift_ns": -5_000_000})[0]) == COMPLETE
    trace = load("t.json")
    pairs = zip(trace.spans("cudaLaunchKernel"), trace.spans("k"), strict=True)
    assert [start(launch) < start(kernel) for launch, kernel in pairs] == [True] * 10
    assert 4_000_000 < trace.json["deviceProperties"][0]["clockShiftNs"] < 5_010_000


@pytest.mark.parametrize("version", [CUDA_12_8, CUDA_13_2])
@pytest.mark.parametrize("stage", ["warmup", "collect"])
def test_running_out_of_buffers_ends_the_capture(version, stage):
    def job(version, stage):
        import sidetrace
        from fake_cuda import KERNEL, Cuda, work

        cuda = Cuda(version=version, is_busy=True)
        request = {"warmup": "1h"} if stage == "warmup" else {}
        capture = sidetrace.capture(output="t.json", buffer_size="256KiB", **request)
        capture.wait_for(stage)
        cuda.call("cudaGraphLaunch", *[work(KERNEL, "k", end_ns=100)] * 400)
        cuda.state.is_busy = False
        capture.wait_for("write")
        return cuda.finish(capture), cuda.state.dropped, cuda.state.kept, cuda.state.most_lent_bytes

    report, dropped, kept, lent = result_of(job, version, stage)
    assert verdict(report) == ("truncated", stage, "buffer_full")
    assert lent == (2**16 if version == CUDA_13_2 else 2**17)  # a quarter, and one spare
    assert (dropped > 0) == (version == CUDA_13_2)
    if stage == "collect":  # the capture may end before the whole graph has run
        assert (report["dropped"], len(kernels())) == (dropped, kept)


@pytest.mark.parametrize(
    ("state", "reason"),
    [({"is_taken": 1}, "taken"), ({"foreign_kinds": 1}, "taken"), ({"version": 17}, "unsupported")],
)
def test_without_cupti_the_cpu_trace_is_written(state, reason):
    report, after = result_of(with_trouble, state)
    assert (report["outcome"], report["sources"]["cuda"]["reason"]) == ("partial", reason)
    assert (load("t.json").names(), after["is_subscribed"]) == (["cpu work"], 0)


def loads(*libraries):
    import ctypes

    import sidetrace

    for library in map(ctypes.CDLL, libraries):
        if hasattr(library, "cuInit"):
            library.cuInit(0)
    with sidetrace.record(output="t.json") as capture:
        sidetrace.instant("cpu work")
    return capture.wait()


def test_the_real_cupti_is_left_alone_without_a_driver():
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this needs a machine without a GPU")
    report = result_of(loads, str(fake_cuda.packaged("nvidia/cu13/lib/libcupti.so.13")))
    assert (verdict(report), report["sources"]["cuda"]["reason"]) == (COMPLETE, "no_driver")


def test_cupti_is_found_beside_the_runtime_and_its_absence_is_named(cuda):
    driver = f"{cuda}/libcuda.so.1"
    for directory in ("cuda_runtime/lib", "cuda_cupti/lib"):
        Path(directory).mkdir(parents=True)
    runtime = shutil.copy(
        fake_cuda.packaged("nvidia/cu13/lib/libcudart.so.13"), "cuda_runtime/lib/libcudart.so.99"
    )
    report = result_of(loads, driver, str(Path(runtime).absolute()))
    assert (report["outcome"], report["sources"]["cuda"]["reason"]) == ("partial", "no_library")
    shutil.copy(cuda / "libcupti.so.13", "cuda_cupti/lib/libcupti.so.99")
    assert verdict(result_of(loads, driver, str(Path(runtime).absolute()))) == COMPLETE


@pytest.mark.parametrize("when", ["never", "before any work", "with work"])
def test_a_job_is_never_made_to_initialise_cuda_but_may_do_so_during_a_capture(when):
    def job(when):
        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda(initialise=False)
        with sidetrace.record(output="t.json") as capture:
            if when == "with work":
                cuda.driver.fake_create_context()
            if when != "never":
                cuda.driver.cuInit(0)
                wait_until(lambda: cuda.state.callbacks >= 12)
                wait_until(lambda: (cuda.launch("first"), capture.report.events)[1] > 4)
        return cuda.finish(capture), cuda.driver.fake_initialisations(), cuda.state.calls > 0

    report, initialisations, was_called = result_of(job, when)
    assert (report["outcome"], report["sources"]["cuda"]["reason"]) == {
        "never": ("complete", "not_used"),
        "before any work": ("complete", "attached"),
        "with work": ("partial", "late"),
    }[when]
    assert initialisations == was_called == bool(kernels()) == (when != "never")


def test_a_forked_child_never_calls_cupti_and_exit_keeps_the_work():
    def job():
        import os

        import sidetrace
        from fake_cuda import Cuda

        cuda = Cuda()
        sidetrace.capture(output="t.json").wait_for("collect")
        if os.fork() == 0:
            report = sidetrace.capture(duration="1ms", output="child.json").wait()
            raise SystemExit(report.sources["cuda"].reason != "forked")
        cuda.launch("at exit")
        return os.wait()[1]

    assert (result_of(job), kernels()) == (0, ["at exit"])


def test_a_capture_that_attached_late_ends_before_cupti_at_exit(launch):
    def job():
        import ctypes

        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda(initialise=False)
        sidetrace.capture(output="t.json").wait_for("collect")
        cuda.driver.cuInit(0)
        wait_until(lambda: cuda.state.callbacks >= 12)
        cuda.launch("at exit")
        ctypes.CDLL(None).exit(0)  # as a job in C does

    assert (launch(job).wait(60), kernels()) == (0, ["at exit"])


def test_kernels_that_overlap_on_a_stream_get_another_row():
    def job():
        import time

        import sidetrace
        from fake_cuda import Cuda

        cuda = Cuda()
        with sidetrace.record(output="t.json") as capture:
            soon = time.monotonic_ns() + 10**8
            for name, begin in (("third", 3000), ("first", 0), ("second", 900)):
                cuda.launch(name, start_ns=soon + begin, end_ns=soon + begin + 1000)
        return cuda.finish(capture)

    result_of(job)
    trace = load("t.json")
    rows = [trace.row_title(span) for span in trace.spans(category="kernel")]
    assert rows == ["stream 7", "stream 7 overlapping", "stream 7"]


@pytest.mark.parametrize(
    ("cupti", "status", "told"),
    [("libcupti.so.13", "ok", "It attaches"), ("none", "error", "SIDETRACE_CUPTI")],
)
def test_doctor_tries_the_source(cuda, cupti, status, told):
    env = {"LD_LIBRARY_PATH": str(cuda), "SIDETRACE_CUPTI": f"{cuda}/{cupti}"}
    checks = cli_json("doctor", "--python", "false", env=env, status=None)
    (check,) = (check for check in checks if check["name"] == "cuda")
    assert (check["status"], told in check["message"]) == (status, True)


def test_gpu_work_in_a_journal_of_version_1_is_read_whole():
    cli("convert", ROOT / "tests/journals/v1-gpu.sidetrace", "-o", "t.json")
    check_one_of_each()
