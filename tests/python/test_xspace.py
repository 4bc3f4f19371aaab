"""XSpace output, as JAX and XProf read it."""

import json
from pathlib import Path

import pytest

import xspaces
from jobs import SIDETRACE, cli, obedient_job, result_of, script, tell
from test_children import pool_of_workers
from traces import load

pytestmark = [pytest.mark.peers, xspaces.needs_jax]


def training():
    from concurrent.futures import ThreadPoolExecutor

    import sidetrace
    from fake_cuda import MEMCPY, WAIT, Cuda, work

    def backward(step):
        with sidetrace.span(f"backward{step}"), sidetrace.span(f"gradient{step}"):
            cuda.launch(f"back_kernel{step}", stream=9)

    cuda, other_thread = Cuda(), ThreadPoolExecutor(1)
    with sidetrace.record(output="t.sidetrace") as capture, sidetrace.span("epoch"):
        for step in range(3):
            with sidetrace.span(f"forward{step}", n=-step, x=0.5, on=True, no=None, long="é" * 999):
                shape = {"grid": (216, 2, 1), "block": (256, 1, 1), "registers": 64}
                cuda.launch(f"kernel{step}", shared_memory=49152, **shape)
                cuda.call("cudaMemcpyAsync", work(MEMCPY, bytes=4000, device=1, detail=(1, 2, 3)))
                cuda.call("cudaStreamSynchronize", work(WAIT, detail=(3, 0, 0)))
            sidetrace.instant(b"bad \xff\0name", text=b"\xc3")
            sidetrace.counter("queue", step)
            other_thread.submit(backward, step).result()
            if step == 1:
                crossing = sidetrace.span("crossing").__enter__()  # so that steps do not nest
            sidetrace.step()
        crossing.__exit__(None, None, None)
    return cuda.finish(capture)


def events_of_json(path):
    trace = load(path)
    base = trace.json["baseTimeNanoseconds"]
    devices = {device["id"] for device in trace.json["deviceProperties"]}
    titles = {
        (row["pid"], row["tid"]): row["args"]["name"]
        for row in trace.everything
        if (row["ph"], row["name"]) == ("M", "thread_name")
    }

    def is_annotation(event):
        return event["cat"] == "gpu_user_annotation"

    def as_stat(value):
        if value is None or isinstance(value, list):
            return json.dumps(value, separators=(",", ":"))
        return value if isinstance(value, int | str) else float(value)

    return [
        {
            "plane": f"/device:GPU:{event['pid']}" if event["pid"] in devices else "/host:CPU",
            "line": titles[event["pid"], event["tid"]] + " annotations" * is_annotation(event),
            "start": base + int(1000 * event["ts"]) + is_annotation(event),
            "duration": int(1000 * event.get("dur", 0)) - 2 * is_annotation(event),
            "name": event["name"],
            "stats": {key: as_stat(value) for key, value in event.get("args", {}).items()}
            | {"activity": event["cat"]},
        }
        for event in trace.everything
        if event["ph"] in "XiC"
    ]


def check_same_events(space, json_path):
    def order(event):
        return event["plane"], event["line"], event["start"], -event["duration"]

    def is_for_xprof(key):
        return key[0] == "_" or key.endswith("_details") or key in ("step_num", "correlation_id")

    base = int(space["planes"]["Task Environment"]["profile_start_time"])
    found = [
        event
        | {"start": base + event["start"]}
        | {"stats": {key: stat for key, stat in event["stats"].items() if not is_for_xprof(key)}}
        for event in space["events"]
    ]
    # Only the lines are put in order here. The events of each must be already.
    assert sorted(found, key=lambda e: order(e)[:2]) == sorted(events_of_json(json_path), key=order)


@pytest.mark.usefixtures("cuda")
def test_jax_reads_the_same_events_and_xprof_finds_the_steps():
    assert result_of(training)["outcome"] == "complete"
    for output in ("t.json", "t.xplane.pb"):
        cli("convert", "t.sidetrace", "-o", output)
    (space,) = xspaces.read("t.xplane.pb")
    check_same_events(space, "t.json")
    report = json.loads(space["planes"]["Task Environment"]["sidetrace"])
    assert report["id"] == load("t.json").report["id"]

    steps = xspaces.steps_in_viewer(space)
    for step in range(3):
        names = steps[f"ProfilerStep#{step} {step}"]
        kinds = ("forward", "backward", "gradient", "kernel", "back_kernel")
        ours = {name for name in names if name.rstrip("0123456789") in kinds}  # not samples
        assert ours == {f"{kind}{step}" for kind in kinds}
        assert "epoch" not in names

    stats = {event["name"]: event["stats"] for event in space["events"]}
    assert stats["Memcpy HtoD (Pinned -> Device)"]["memcpy_details"] == "num_bytes:4000"
    assert "correlation_id" not in stats["Stream Sync"]
    assert int(space["planes"]["/device:GPU:1"]["core_count"]) == 108
    table = space["kernels"]
    columns = [column["id"] for column in table["cols"]]
    rows = [dict(zip(columns, (cell["v"] for cell in r["c"]), strict=True)) for r in table["rows"]]
    (kernel,) = (row for row in rows if row["kernel_name"] == "kernel1")
    wanted = {"registers_per_thread": 64, "shmem_bytes": 49152, "occupancy_pct": 38}
    wanted |= {"grid_dim": "216,2,1", "block_dim": "256,1,1"}
    assert {key: kernel[key] for key in wanted} == wanted


def test_child_processes_have_lines_of_the_host():
    assert result_of(pool_of_workers, "fork", False, "t.sidetrace")["events"] == 9
    for output in ("t.json", "t.xplane.pb"):
        cli("convert", "t.sidetrace", "-o", output)
    check_same_events(xspaces.read("t.xplane.pb")[0], "t.json")


def test_a_trace_larger_than_the_sorter_and_the_table_of_names(spawn):
    job = spawn(*script(obedient_job))
    tell(job, "begin(output='t.sidetrace')")
    tell(job, "[(sidetrace.instant(f'n{at % 67000}'), at % 999 or work(1)) for at in range(70000)]")
    assert tell(job, "capture.stop(); result = capture.wait()")["outcome"] == "complete"
    for output in ("t.json", "t.xplane.pb"):
        cli("convert", "t.sidetrace", "-o", output)
    assert len(list(Path().glob("t.*"))) == 3  # the sorter has left nothing
    check_same_events(xspaces.read("t.xplane.pb")[0], "t.json")


def peak_memory(command):
    import resource
    import subprocess

    subprocess.run(command, check=True)
    return 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def test_the_trace_is_larger_than_the_memory_that_writes_it(spawn):
    job = spawn(*script(obedient_job))
    tell(job, "begin(output='t.sidetrace', buffer_size='64MiB'); work(1500, 1000)")
    assert tell(job, "capture.stop(); result = capture.wait()")["outcome"] == "complete"
    peak = result_of(peak_memory, [SIDETRACE, "convert", "t.sidetrace", "-o", "t.xplane.pb"])
    assert peak < 24 * 2**20 < 0.7 * Path("t.xplane.pb").stat().st_size
