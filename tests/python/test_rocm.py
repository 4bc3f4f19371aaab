"""The AMD source, in real processes, against fakes of AMD's libraries."""

import importlib.util
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

import jobs
import traces

FAKES = jobs.ROOT / "tests/fakes/rocm"
MI250 = jobs.ROOT.parent / "shared/traces/mi250.json.gz"
# In the order of building: each library's source, and what it links.
LIBRARIES = {
    "hsa-runtime64": ("hsa.c", []),
    "amdhip64": ("hip.c", ["hsa-runtime64"]),
    "roctracer64": ("roctracer.c", ["amdhip64", "hsa-runtime64"]),
    "rocprofiler-sdk": ("rocprofiler.c", ["amdhip64", "hsa-runtime64"]),
    "torch_cpu": ("kineto.c", ["rocprofiler-sdk"]),
}
LOADED = {"roctracer": "roctracer64", "rocprofiler": "torch_cpu"}


def header_directories():
    """Those that the build prefers: ROCm's if it has the SDK's, or else Triton's."""
    triton = importlib.util.find_spec("triton")
    directories = [Path(triton.origin).parent / "backends/amd/include"] if triton else []
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "include")
    has_sdk = (rocm / "rocprofiler-sdk/rocprofiler.h").exists()
    return [rocm, *directories] if has_sdk else directories


@pytest.fixture(scope="session")
def fakes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rocm")
    if not header_directories():
        pytest.skip("AMD's headers are absent: install triton")
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", f"-I{jobs.ROOT}/src", f"-L{directory}"]
    flags += ["-Wl,-rpath,$ORIGIN", *(f"-isystem{each}" for each in header_directories())]
    for name, (source, needs) in LIBRARIES.items():
        links = [f"-l{need}" for need in needs]
        jobs.run(["cc", *flags, "-o", directory / f"lib{name}.so", FAKES / source, *links])
    return directory


@pytest.fixture(autouse=True)
def _find_fakes(fakes, monkeypatch):
    monkeypatch.setenv("FAKE_ROCM", str(fakes))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture(params=LOADED)
def api(request, monkeypatch):
    monkeypatch.setenv("FAKE_ROCM_API", LOADED[request.param])
    return request.param


def only(name):
    return pytest.mark.parametrize("api", [name], indirect=True)


def run(function, *arguments, **options):
    jobs.run(jobs.script(function, *arguments), **options)
    return traces.load("t.json")


def source_of(trace):
    source = trace.report["sources"]["rocm"]
    return source["status"], source["reason"]


def kernels(trace):
    return trace.counts("kernel")


def calls_by_correlation(trace):
    return {call["args"]["correlation"]: call for call in trace.spans(category="cuda_runtime")}


def one_kernel(*libraries):
    import fake_rocm
    import sidetrace

    rocm = fake_rocm.Rocm(*libraries)
    with sidetrace.record(output="t.json") as capture, sidetrace.span("host"):
        rocm.launch("only")
        rocm.finish()
    capture.wait()


def test_calls_and_kernels(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        rocm.launch("before")
        assert rocm.watched_functions() == rocm.traces_work() == 0
        with sidetrace.record(output="t.json") as capture:
            rocm.launch(function="hipGetDevice", kind=fake_rocm.NO_WORK)
            rocm.launch(function="hipMalloc", kind=fake_rocm.NO_WORK)
            shape = {"blocks": 208, "threads": 128, "shared_memory": 512, "duration_ns": 2500}
            rocm.launch("_Z3addPfi", "hipLaunchKernel", device=0, queue=3, **shape)
            rocm.launch("triton_", "hipModuleLaunchKernel", device=1, queue=3, **shape)
            rocm.launch("Cijk", "hipExtModuleLaunchKernel", device=3, queue=3, **shape)
        rocm.launch("after")
        rocm.finish()
        capture.wait()
        assert rocm.watched_functions() == rocm.traces_work() == 0

    trace = run(job)
    assert trace.report["outcome"] == "complete"
    calls = calls_by_correlation(trace)
    assert [call["name"] for call in calls.values()][:2] == ["hipMalloc", "hipLaunchKernel"]
    found = []
    for kernel in trace.spans(category="kernel"):
        args, call = kernel["args"], calls[kernel["args"]["correlation"]]
        found.append((kernel["name"], call["name"], args["device"]))
        assert (args["grid"], args["block"]) == ([208, 2, 1], [128, 1, 1])
        assert (args["stream"], args["shared memory"], args["blocks per SM"]) == (3, 512, 4)
        assert args.get("registers per thread") == (32 if api == "rocprofiler" else None)
        assert kernel["dur"] == 2.5
    assert found == [
        ("add(float*, int)", "hipLaunchKernel", 0),
        ("triton_", "hipModuleLaunchKernel", 1),
        ("Cijk", "hipExtModuleLaunchKernel", 3),
    ]
    assert len(trace.of_phase("s")) == 3


def transfers():
    import fake_rocm
    import sidetrace

    rocm = fake_rocm.Rocm()
    with sidetrace.record(output="t.json") as capture:
        for kind in fake_rocm.TO_DEVICE, fake_rocm.TO_HOST, fake_rocm.ON_DEVICE:
            rocm.launch(function="hipMemcpyAsync", kind=kind, device=2, bytes=100 * kind)
        rocm.launch(function="hipMemsetAsync", kind=fake_rocm.FILL, bytes=64)
        rocm.finish()
    capture.wait()


def has_copies(api):
    return (
        api == "roctracer" or (header_directories()[0] / "rocprofiler-sdk/rocprofiler.h").exists()
    )


def test_copies(api):
    copies = run(transfers).spans(category="gpu_memcpy")
    if not has_copies(api):  # Triton's subset of the SDK's headers has no record for copies
        assert copies == []
        return
    assert [(copy["name"], copy["args"]["bytes"], copy["args"]["device"]) for copy in copies] == [
        ("Memcpy HtoD (Host -> Device)", 200, 2),
        ("Memcpy DtoH (Device -> Host)", 300, 2),
        ("Memcpy DtoD (Device -> Device)", 400, 2),
    ]


def test_sets_and_what_the_report_says_of_copies(api):
    trace = run(transfers)
    if api == "roctracer":
        assert trace.counts("gpu_memset") == {"Memset (Device)": 1}
        assert source_of(trace) == ("ok", None)
    else:
        assert kernels(trace) == {"__amd_rocclr_fillBufferAligned": 1}
        assert source_of(trace) == ("ok", "attached" if has_copies(api) else "no_copies")


def test_toggling_stops_the_tracing_and_keeps_what_was_under_way(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        with sidetrace.record(output="t.json") as capture:
            watched = rocm.watched_functions()
            rocm.hold(True)
            rocm.launch("under way")
            sidetrace.toggle(False, "gpu")
            rocm.launch("off")
            fake_rocm.wait_until(lambda: rocm.watched_functions() < watched)
            rocm.finish()
            fake_rocm.wait_until(lambda: not rocm.traces_work())
            rocm.launch("off")
            sidetrace.toggle(True, "gpu")
            rocm.launch("on again")
        rocm.finish()
        capture.wait()

    trace = run(job)
    assert kernels(trace) == {"under way": 1, "on again": 1}
    assert trace.counts("cuda_runtime") == {"hipLaunchKernel": 2}
    assert trace.report["outcome"] == "complete"


def test_work_that_runs_long_past_the_window_is_awaited(api):
    def job():
        import time

        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        with sidetrace.record(output="t.json") as capture:
            # It outlasts the wait before tracing is switched off.
            rocm.launch("long", duration_ns=1_200_000_000)
            start_ns = time.monotonic_ns()
            nodes = [
                fake_rocm.work("node", "hipGraphLaunch", queue=2, start_ns=start_ns + 1000 * n)
                for n in range(3)
            ]
            rocm.submit(*nodes)
        assert rocm.unfinished() > 0
        rocm.add_markers()
        capture.wait()

    trace = run(job)
    assert kernels(trace) == {"long": 1, "node": 3}
    assert trace.report["outcome"] == "complete"


@only("roctracer")
@pytest.mark.parametrize("synchronises", [False, True])
def test_work_that_no_marker_follows_is_counted_and_the_remedy_works(api, synchronises):
    def job(synchronises):
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        with sidetrace.record(output="t.json") as capture:
            rocm.launch("kernel")
            rocm.launch(function="hipMemcpyAsync", kind=fake_rocm.TO_DEVICE, bytes=8)
            rocm.launch(function="hipMemsetAsync", kind=fake_rocm.FILL, bytes=8)
            rocm.launch(function="hipMemcpyAsync", kind=fake_rocm.NO_WORK, bytes=8)
            rocm.launch(function="hipMemsetAsync", kind=fake_rocm.NO_WORK, bytes=0)
        if synchronises:
            rocm.finish()
        capture.wait()

    trace = run(job, synchronises, env={"SIDETRACE_GPU_WAIT": "1m" if synchronises else "100ms"})
    found = trace.counts("kernel", "gpu_memcpy", "gpu_memset").total()
    assert (found, trace.report["dropped"]) == ((3, 0) if synchronises else (0, 3))
    assert synchronises or "torch.cuda.synchronize()" in trace.report["message"]


@pytest.mark.parametrize("fault", ["none at all", "its neighbour's"])
def test_a_kernel_with_a_wrong_correlation_is_kept_and_not_waited_for(api, fault):
    def job(fault):
        import time

        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        shift = fake_rocm.NO_CORRELATION if fault == "none at all" else -1
        with sidetrace.record(output="t.json") as capture:
            for start_ns in (0, time.monotonic_ns() + 10**8):  # inside the window, and after it
                rocm.launch("right", start_ns=start_ns)
                rocm.launch("wrong", start_ns=start_ns, correlation_shift=shift, queue=2)
        rocm.finish()
        capture.wait()

    trace = run(job, fault, env={"SIDETRACE_GPU_WAIT": "10m"})
    assert (trace.report["outcome"], kernels(trace)) == ("complete", {"right": 2, "wrong": 2})
    if fault == "none at all":
        assert len(trace.of_phase("s")) == 2
        assert "2 kernels or copies" in trace.report["sources"]["rocm"]["message"]


def test_a_later_kernel_without_a_correlation_does_not_end_the_wait(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        with sidetrace.record(output="t.json") as capture:
            rocm.launch("long", duration_ns=3 * 10**8)
        rocm.launch("after", queue=2, correlation_shift=fake_rocm.NO_CORRELATION)
        rocm.add_markers()
        capture.wait()

    trace = run(job, env={"SIDETRACE_GPU_WAIT": "10m"})
    assert (trace.report["outcome"], kernels(trace)["long"]) == ("complete", 1)


def test_a_graphs_later_kernels_and_work_from_the_warm_up_are_awaited(api):
    def job():
        import time

        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        for output in ("earlier.json", "t.json"):
            capture = sidetrace.capture(align=1, output=output)
            capture.wait_for("ready")
            if output == "earlier.json":
                rocm.launch("earlier", duration_ns=3 * 10**8)
            sidetrace.step()
            if output == "t.json":
                starts = time.monotonic_ns(), time.monotonic_ns() + 10**8
                rocm.submit(*(fake_rocm.work("node", "hipGraphLaunch", start_ns=s) for s in starts))
            capture.stop()
            rocm.add_markers()
            capture.wait()

    assert (kernels(run(job)), kernels(traces.load("earlier.json"))) == (
        {"node": 2},
        {"earlier": 1},
    )


def test_lost_work_is_counted_and_stays_out_of_the_next_capture(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        with sidetrace.record(output="t.json") as capture:
            rocm.launch("untimed", is_untimed=True)
            rocm.launch("kept")
            rocm.finish()
            rocm.hold(True)
            rocm.launch("stuck")
        capture.wait()
        assert rocm.watched_functions() == rocm.traces_work() == 0
        with sidetrace.record(output="next.json") as capture:
            rocm.launch("next")
            rocm.finish()
        capture.wait()

    trace = run(job, env={"SIDETRACE_GPU_WAIT": "100ms"})
    assert kernels(trace) == {"kept": 1}
    assert (trace.report["outcome"], trace.report["dropped"]) == ("partial", 2)
    trace = traces.load("next.json")
    assert (trace.report["outcome"], kernels(trace)) == ("complete", {"next": 1})
    assert len(trace.json["deviceProperties"]) == 4


@only("rocprofiler")
def test_the_sdks_drops_are_counted_once_and_failed_launches_not_at_all(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        for output, drops in ("first.json", 3), ("t.json", 2):
            with sidetrace.record(output=output) as capture:
                rocm.drop(drops)
                rocm.launch("refused", fails=True)
                for _ in range(5):
                    rocm.launch("some")
            capture.wait()

    trace = run(job)
    assert traces.load("first.json").report["dropped"] == 3
    assert (trace.report["dropped"], kernels(trace)) == (2, {"some": 3})
    assert source_of(trace) == ("error", "dropped")


def test_many_threads_fill_the_vendors_buffer_many_times(api):
    def job():
        import threading

        import fake_rocm
        import sidetrace

        def launch(queue):
            for number in range(2000):
                rocm.launch(f"{'x' * 200}{number % 7}", queue=queue, blocks=number % 7 + 1)

        rocm = fake_rocm.Rocm()
        threads = [threading.Thread(target=launch, args=[queue]) for queue in (1, 2, 3)]
        with sidetrace.record(output="t.json") as capture:
            rocm.hold(True)
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        rocm.finish()
        capture.wait()

    trace = run(job)
    found = trace.spans(category="kernel")
    assert Counter(kernel["args"]["stream"] for kernel in found) == {1: 2000, 2: 2000, 3: 2000}
    assert all(kernel["args"]["grid"][0] == int(kernel["name"][-1]) + 1 for kernel in found)
    assert trace.report["outcome"] == "complete"


def test_a_clock_that_jumps_and_drifts_is_followed(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        for output, jump_ms in ("first.json", 0), ("t.json", 700):
            rocm.disturb_clock(jump_ms, 300)
            with sidetrace.record(output=output) as capture:
                for _ in range(20):
                    rocm.launch("tick")
                    rocm.finish()
            capture.wait()

    trace = run(job)
    calls = calls_by_correlation(trace)
    assert kernels(trace) == {"tick": 20}
    for kernel in trace.spans(category="kernel"):
        call = calls[kernel["args"]["correlation"]]
        assert traces.start(call) <= traces.start(kernel) <= traces.end(call) + 1000


def test_a_job_that_uses_no_gpu_is_left_so(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm(initialise=False)
        with sidetrace.record(output="t.json") as capture:
            sidetrace.instant("host")
        capture.wait()
        assert not rocm.is_initialised()

    trace = run(job)
    assert (trace.report["outcome"], trace.names()) == ("complete", ["host"])
    assert source_of(trace) == ("unavailable", "not_used")


def test_a_job_that_starts_on_the_gpu_during_the_capture(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm(initialise=False)
        with sidetrace.record(output="t.json") as capture:
            rocm.initialise()
            fake_rocm.wait_until(lambda: rocm.launch("early") or capture.report.events > 4)
            rocm.launch("later")
        rocm.finish()
        capture.wait()

    trace = run(job)
    assert (kernels(trace)["later"], source_of(trace)) == (1, ("error", "late"))


@pytest.mark.parametrize("has_traced", [False, True])
def test_a_forked_child_never_calls_the_vendor(api, has_traced):
    def job(has_traced):
        import os

        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        if has_traced:
            parents = sidetrace.capture(output="parent.json")
            parents.wait_for("collect")
        if os.fork() == 0:
            with sidetrace.record(output="t.json") as capture:
                sidetrace.instant("child")
            capture.wait()
            os._exit(0)
        assert os.wait()[1] == 0
        if has_traced:
            rocm.launch("parent's")
            rocm.finish()
            parents.stop()
            parents.wait()

    trace = run(job, has_traced, env={"SIDETRACE_CHILDREN": "0"})  # or it records for its parent
    assert (trace.report["outcome"], trace.names()) == ("complete", ["child"])
    if has_traced:
        assert kernels(traces.load("parent.json")) == {"parent's": 1}


def test_a_child_that_starts_on_the_gpu_itself(api):
    def job():
        import os

        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm(initialise=False)
        if os.fork() == 0:
            rocm.initialise()
            with sidetrace.record(output="t.json") as capture:
                rocm.launch("child's")
            rocm.finish()
            capture.wait()
            os._exit(0)
        assert os.wait()[1] == 0

    trace = run(job)
    if api == "roctracer":
        assert kernels(trace) == {"child's": 1}
    else:
        assert source_of(trace) == ("error", "sdk_gone")


def test_sidetrace_run_joins_a_program_that_knows_nothing_of_it(api, launch):
    def program():
        import select
        import sys

        import fake_rocm

        rocm = fake_rocm.Rocm()
        print("ready", flush=True)
        while not select.select([sys.stdin], [], [], 0.002)[0]:
            rocm.launch("work")
            rocm.add_markers()

    job = launch(program)
    assert job.stdout.readline() == "ready\n"
    jobs.cli("capture", "--pid", job.pid, "--duration", "200ms", "--output", "t.json")
    trace = traces.load("t.json")
    assert kernels(trace)["work"] == trace.counts("cuda_runtime")["hipLaunchKernel"] > 0
    jobs.finish(job)


@only("rocprofiler")
def test_an_import_after_torch_is_told_that_it_is_too_late(api):
    def job():
        import fake_rocm

        rocm = fake_rocm.Rocm()
        import sidetrace

        with sidetrace.record(output="t.json") as capture, sidetrace.span("host"):
            rocm.launch("unseen")
        capture.wait()

    trace = run(job)
    assert (trace.report["outcome"], trace.names()) == ("partial", ["host"])
    assert source_of(trace) == ("error", "too_late")


@pytest.mark.parametrize(
    ("env", "reason"),
    [({"FAKE_SDK_VERSION": "600"}, "unsupported"), ({"FAKE_SDK_NO_BUFFER": "1"}, "failed")],
)
def test_an_sdk_that_cannot_serve(env, reason):
    trace = run(one_kernel, "torch_cpu", env=env)
    assert (source_of(trace), trace.names()) == (("error", reason), ["host"])


@only("rocprofiler")
def test_the_sdk_is_not_called_once_it_has_shut_down(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        with sidetrace.record(output="t.json") as capture:
            rocm.launch("last")
            rocm.finish()
            rocm.finalise()
        capture.wait()

    assert kernels(run(job)) == {"last": 1}


@pytest.mark.parametrize(
    ("libraries", "uses_sdk"),
    [(["amdhip64"], False), (["rocprofiler-sdk"], False), (["roctracer64", "torch_cpu"], True)],
)
def test_the_choice_of_api(libraries, uses_sdk):
    (kernel,) = run(one_kernel, *libraries).spans(category="kernel")
    assert ("registers per thread" in kernel["args"]) == uses_sdk


def test_a_hip_without_either_api(fakes):
    shutil.copytree(fakes, "rocm", ignore=shutil.ignore_patterns("libroc*"))
    trace = run(one_kernel, "amdhip64", env={"FAKE_ROCM": str(Path("rocm").absolute())})
    assert (source_of(trace), trace.names()) == (("error", "no_library"), ["host"])


@only("roctracer")
def test_roctracer_is_left_to_torch_profiler(api):
    def job():
        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        with sidetrace.record(output="during.json") as capture:
            rocm.start_kineto()
        capture.wait()
        with sidetrace.record(output="t.json") as capture:
            pass
        capture.wait()

    assert source_of(run(job)) == source_of(traces.load("during.json")) == ("error", "taken")


@pytest.mark.skipif(not MI250.exists(), reason="shared/traces/mi250.json.gz is absent")
def test_a_real_trace_survives_a_replay(api):
    def job(calls):
        import time

        import fake_rocm
        import sidetrace

        rocm = fake_rocm.Rocm()
        with sidetrace.record(output="t.json") as capture:
            base_ns = time.monotonic_ns() + 200_000_000
            for function, kernel, fields in calls:
                rocm.launch(kernel, function, **fields | {"start_ns": base_ns + fields["start_ns"]})
            rocm.finish()
        capture.wait()

    def work_of(trace):
        categories = ["kernel", "gpu_memcpy"] if has_copies(api) else ["kernel"]
        return [span for span in trace.spans() if span["cat"] in categories]

    def describe(trace):
        calls = calls_by_correlation(trace)
        return [
            (work["name"], calls[work["args"]["correlation"]]["name"], work["dur"], work["pid"])
            for work in work_of(trace)
        ]

    def starts(trace):
        return [float(work["ts"] - work_of(trace)[0]["ts"]) for work in work_of(trace)]

    original = traces.Trace(MI250)
    by_correlation = {work["args"]["correlation"]: work for work in work_of(original)}
    calls = []
    for correlation, call in calls_by_correlation(original).items():
        kernel, fields = None, {"kind": 0, "start_ns": 0}
        if work := by_correlation.get(correlation):
            kernel = work["name"] if work["cat"] == "kernel" else None
            fields = {
                "kind": 1 if kernel else 2,
                "device": work["args"]["device"],
                "queue": work["args"]["stream"],
                "start_ns": int(1000 * (work["ts"] - work_of(original)[0]["ts"])),
                "duration_ns": int(1000 * work["dur"]),
            }
        calls.append((call["name"], kernel, fields))

    trace = run(job, calls)
    assert describe(trace) == describe(original)
    assert starts(trace) == pytest.approx(starts(original), abs=2)
    assert trace.counts("cuda_runtime") == Counter(name for name, _, _ in calls)
    for ours, theirs in zip(
        trace.json["deviceProperties"], original.json["deviceProperties"], strict=True
    ):
        theirs["sharedMemPerMultiprocessor"] = theirs.pop("maxSharedMemoryPerMultiProcessor")
        assert ours == theirs
