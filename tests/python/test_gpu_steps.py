"""How long a GPU's steps take, why it idles, and their critical path."""

import pytest

from gpu_job import MS, GpuJob, kinds, repeated
from jobs import cli, cli_json
from made_traces import span, write
from traces import Trace

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def milliseconds(summary, key="seconds"):
    return [round(1e3 * step[key]) for step in summary["steps"] if step["whole"]]


def running_ahead(gpu_ms):
    job = repeated(lambda job: job.op("aten::mm", gpu_ms * MS, host=5 * MS))
    job.synchronise()
    return job


def test_a_step_lasts_until_its_work_ends():
    summary = running_ahead(40).summary("--by", "phase")
    assert milliseconds(summary) == [45, 40, 40, 40]
    assert milliseconds(summary, "host_seconds") == [5] * 4
    assert summary["gpu"]["total_seconds"] == summary["measured_seconds"]
    assert sum(row["seconds"] for row in summary["rows"]) == pytest.approx(0.165, rel=0.001)
    assert kinds(summary) == []
    assert "On the host, the median is 5.01 ms" in cli("summary", "t.json").stdout


def test_diff_sees_a_slower_gpu_behind_the_same_host():
    sides = running_ahead(40).write("a.json"), running_ahead(80).write("b.json")
    assert "100.00% slower" in cli("diff", *sides, "--fail-over", "5%", status=1).stderr


@pytest.mark.parametrize("shows_it", [True, False], ids=["in the trace", "unseen"])
def test_the_first_step_begins_when_earlier_work_ends(shows_it):
    job = GpuJob()
    job.free[7] = 70 * MS
    job.events += [span("earlier", 0, 70 * MS, "kernel", 0, 7, correlation=3)] * shows_it
    for _ in range(3):
        with job.step():
            job.op("aten::mm", 40 * MS, host=5 * MS)
    summary = job.summary()
    assert (milliseconds(summary), summary["gpu"]["idle_seconds"]) == ([40] * 3, 0)


def test_a_copy_in_the_background_does_not_lengthen_its_step():
    job = GpuJob()
    for number in range(4):
        with job.step():
            if number == 1:
                job.op("aten::copy_", 50 * MS, "Memcpy DtoH (Device -> Pinned)", stream=9)
            job.op("aten::mm", 20 * MS)
            job.now += 20 * MS
    assert milliseconds(job.summary()) == [20] * 4


def test_work_finds_its_operator_without_runtime_calls():
    job = running_ahead(40)
    operators = [event["args"] for event in job.events if event["name"] == "aten::mm"]
    for kernel, args in zip(
        (e for e in job.events if e["cat"] == "kernel"), operators, strict=True
    ):
        kernel["args"] |= args
    job.events = [event for event in job.events if event["cat"] != "cuda_runtime"]
    assert milliseconds(job.summary()) == [45, 40, 40, 40]
    assert job.rows("operator")["aten::mm"]["device_seconds"] == 0.16


def test_the_empty_step_that_torch_profiler_ends_with_is_not_whole():
    job = repeated(lambda job: job.op("aten::mm", 10, host=9 * MS), steps=1)
    with job.step():
        job.now += 50
    assert milliseconds(job.summary()) == [9]


def iterations(updates, count=6):
    """Each update is its class, the annotation around it, its operators and its backward nodes."""
    job = GpuJob()
    for number in range(count):
        for kind, around, operators, nodes in updates:
            with job.inside(around.format(number), "user_annotation"):
                for _ in range(nodes):
                    with job.inside("autograd::engine::evaluate_function: MmBackward0"):
                        pass
                job.now += 10 * MS
                with job.inside(f"Optimizer.step#{kind}.step", "user_annotation"):
                    for _ in range(operators + 5 * (number == 0)):  # it makes its state
                        with job.inside("aten::add_"):
                            pass
    return job


@pytest.mark.parametrize(
    "updates",
    [
        [("Adam", "iteration {}", 2, 3)],
        [("Adam", "critic", 0, 0), ("Adam", "generator", 0, 0)],
        [("Adam", "", 2, 3), ("Adam", "", 4, 3)],
        [("Adam", "", 2, 3), ("Adam", "", 2, 0)],
        [("Adam", "", 2, 3)] * 5 + [("Adam", "", 4, 6)],
        [("SGD", "", 2, 3)] * 2 + [("Adam", "", 2, 3)],
    ],
    ids=["one", "named", "sizes", "back to back", "five critics", "classes"],
)
def test_inferred_steps_are_whole_iterations(updates):
    assert milliseconds(iterations(updates).summary()) == [10 * len(updates)] * 5


@pytest.mark.parametrize("odd", range(8))
def test_one_odd_update_makes_no_period(odd):
    updates = [("Adam", "", 2 + (at == odd), 3) for at in range(8)]
    assert milliseconds(iterations(updates, count=1).summary()) == [10] * 7


def test_convert_cuts_by_the_inferred_steps():
    job = iterations([("Adam", "critic", 0, 0), ("Adam", "generator", 0, 0)])
    cli("convert", job.write(), "--steps", "2-3", "-o", "cut.json")
    assert len(Trace("cut.json").spans("Optimizer.step#Adam.step")) == 4


def tiny_operators(job):
    with job.line(7):
        for _ in range(300):
            job.op("aten::add", 3, host=40)


def reads_the_loss(job):
    with job.line(7):
        for _ in range(100):
            job.op("aten::add", 3, host=100)
        job.op("aten::mm", 30 * MS)
    with job.line(8):
        job.item()


def copies_from_pageable_memory(job):
    with job.line(6):
        job.pageable_copy(100)
    with job.line(7):
        for _ in range(100):
            job.op("aten::add", 3, host=100)
        job.op("aten::mm", 30 * MS)


def loads_data(job):
    with job.inside(LOADER, "user_annotation"):
        job.now += 60 * MS
    job.op("aten::mm", 20 * MS)
    job.item()


def runs_python(job):
    with job.line(9):
        job.now += 60 * MS
    job.op("aten::mm", 10 * MS)


def frees_memory(job):
    with job.inside("aten::empty"):
        job.call("cudaFree", 60 * MS)
    job.op("aten::mm", 10 * MS)


def works_on_the_cpu(job):
    with job.inside("aten::randn"):
        job.now += 60 * MS
    job.op("aten::mm", 10 * MS)


def waits_for_a_stream(job):
    job.op("aten::mm", 10 * MS, after=job.now + 40 * MS)
    job.op("aten::mm", 10 * MS)
    job.now += 60 * MS


@pytest.mark.parametrize(
    ("body", "cause", "operator", "line", "kind", "words"),
    [
        (tiny_operators, "launch", "aten::add", 7, "launch_bound", "300 kernels and copies a step"),
        (reads_the_loss, "sync", "aten::item", 8, "host_sync", ".item()"),
        (copies_from_pageable_memory, "sync", "aten::to", 6, "host_sync", "Pageable"),
        (loads_data, "data", LOADER, None, "data_wait", "waiting for data"),
        (runs_python, "python", None, 9, "python_time", "train.py:9"),
        (frees_memory, "runtime_call", "aten::empty", None, "gpu_idle", "cudaFree"),
        (works_on_the_cpu, "operator", "aten::randn", None, "gpu_idle", "aten::randn"),
        (waits_for_a_stream, "queued", None, None, "gpu_idle", "another stream"),
    ],
)
def test_each_cause_of_idling_is_named_first(body, cause, operator, line, kind, words):
    summary = repeated(body).summary("--by", "idle")
    top, finding = summary["rows"][0], summary["findings"][0]
    assert (top["name"], top["operator"], top["place"] and top["place"]["line"]) == (
        cause,
        operator,
        line,
    )
    assert (finding["kind"], finding["place"] and finding["place"]["line"]) == (kind, line)
    assert words in finding["text"]
    (gaps,) = cli_json("summary", "t.json", "--by", "gap")
    for rows in summary["rows"], gaps["rows"]:
        assert sum(row["seconds"] for row in rows) == pytest.approx(summary["gpu"]["idle_seconds"])
    assert cause in cli("summary", "t.json", "--by", "idle").stdout.splitlines()[1]


def test_a_wait_that_leaves_no_gap_is_no_finding():
    def body(job):
        job.op("aten::mm", 50 * MS)
        job.item()

    assert kinds(repeated(body).summary()) == []


def test_a_short_wait_is_not_blamed_for_slow_launches():
    def body(job):
        tiny_operators(job)
        job.item()

    assert kinds(repeated(body).summary()) == ["launch_bound"]


def test_python_that_the_gpu_hides_is_no_finding_beside_a_gap_with_another_cause():
    def body(job):
        job.op("aten::mm", 50 * MS)
        with job.line(9):
            job.now += 50 * MS
        works_on_the_cpu(job)

    assert kinds(repeated(body).summary()) == ["gpu_idle"]


def test_a_device_that_only_copies_is_not_called_idle():
    job = running_ahead(40)
    job.events.append(span("Memcpy PtoP (Device -> Device)", 50 * MS, 10, "gpu_memcpy", 1, 7))
    assert job.summary()["gpu"]["devices"] == 1


def test_runtime_calls_are_rows():
    sides = [write(f"{ms}.json", [span("hipFree", 0, ms * MS, "cuda_runtime")]) for ms in (1, 95)]
    assert "hipFree" in cli("summary", sides[1]).stdout
    assert cli_json("diff", *sides)[0]["changes"][0]["change_seconds"] == 0.094


def test_the_critical_path_crosses_threads_and_streams():
    def body(job):
        job.op("aten::embedding", 100, "lookup", host=4 * MS)
        with job.on_thread(1), job.inside("autograd::engine::evaluate_function: MmBackward0"):
            job.op("aten::mm", 10 * MS, "gemm", host=2 * MS)
            job.op("c10d::allreduce_", 20 * MS, "ring", stream=9, after=job.free[7])
            job.op("aten::mul", 5 * MS, "hidden")
        job.op("aten::add_", 3 * MS, "update", after=job.free[9])
        job.item()
        with job.line(12):
            job.now += 7 * MS

    summary = repeated(body).summary("--by", "critical-path")
    rows = summary["rows"]
    assert sum(row["seconds"] for row in rows) == pytest.approx(summary["measured_seconds"])
    assert [(r["name"], r["kind"], round(r["seconds"] * 250)) for r in rows[:6]] == [
        ("ring", "communication", 20),
        ("gemm", "compute", 10),
        ("(outside operators)", "python", 7),
        ("aten::embedding", "host", 4),
        ("update", "compute", 3),
        ("aten::mm", "host", 2),
    ]
    assert rows[2]["place"]["line"] == 12
    assert "hidden" not in [row["name"] for row in rows]


@pytest.mark.parametrize("long_ms", [150, 450])
@pytest.mark.parametrize("kernel", ["Memcpy DtoH (Device -> Pinned)", "ncclDevKernel_SendRecv"])
def test_long_work_on_a_side_stream_leaves_the_steps_alone(kernel, long_ms):
    job = GpuJob()
    for number in range(6):
        with job.step():
            if number == 1:
                job.op("aten::to", 50, "cast", stream=20)
                job.op("aten::copy_", long_ms * MS, kernel, stream=20)
            job.op("aten::mm", 100 * MS)
            job.call("cudaStreamSynchronize", job.free[7] - job.now + 2)
    assert milliseconds(job.summary()) == [100] * 6


@pytest.mark.parametrize("odd", [(5, 3), (2, 6)], ids=["in the update", "in the backward pass"])
def test_what_one_optimizer_does_every_few_times_makes_no_period(odd):
    job = iterations([("SGD", "", 2, 3)] * 3 + [("SGD", "", *odd)])
    assert milliseconds(job.summary()) == [10] * 23


def test_a_host_that_runs_ahead_keeps_each_steps_data_wait():
    def body(job):
        with job.inside(LOADER, "user_annotation"):
            job.now += 40 * MS
        job.op("aten::mm", 100 * MS)

    job = repeated(body, 6)
    job.synchronise()
    assert milliseconds(job.summary(), "data_wait_seconds") == [40] * 6


def test_slow_kernels_are_not_blamed_on_a_later_steps_python():
    job = GpuJob()
    for number in range(1, 11):
        with job.step():
            job.op("aten::mm", (400 if number == 3 else 100) * MS, host=5 * MS)
            with job.line(40):
                job.now += 350 * MS if number == 8 else 1
    job.synchronise()
    (finding,) = job.summary()["findings"]
    assert finding["kind"] == "slow_step"
    assert "The GPU has more work in it" in finding["text"]
    assert "train.py" not in finding["text"]


def test_devices_that_take_turns():
    def body(job):
        job.op("aten::mm", 50 * MS, "first")
        job.op("aten::mm", 50 * MS, "second", stream=8, after=job.free[7] + 3)
        job.events[-1]["pid"] = 1
        job.synchronise()

    summary = repeated(body).summary("--by", "critical-path")
    rows = {row["name"]: row["seconds"] for row in summary["rows"][:2]}
    assert rows == {"first": 0.2, "second": 0.2}
    (finding,) = summary["findings"]
    assert "take turns" in finding["text"]


@pytest.mark.parametrize(
    ("launch", "gap", "advice"), [(20, 4, "use torch.compile"), (1500, 0, "slow to launch")]
)
def test_a_job_that_uses_graphs_gets_advice_that_fits(launch, gap, advice):
    def body(job):
        link = job.call("cudaGraphLaunch", launch)
        for _ in range(300):
            job.queue("kernel", 6, link, after=job.free[7] + gap)
        job.synchronise()

    assert advice in repeated(body).summary()["findings"][0]["text"]


def test_pipeline_stages_that_batch_their_sends_are_not_slow_ranks():
    for rank in range(4):
        job, work = GpuJob(), (70, 90)[rank // 2] * MS
        for _ in range(6):
            with job.step():
                began = job.now
                job.op("aten::mm", work)
                with job.inside("nccl:coalesced", "user_annotation"):
                    job.launch("ncclDevKernel_SendRecv", 91 * MS - work)
                job.collective("allreduce", [rank & 2, rank | 1], began + 96 * MS)
                job.synchronise()
        job.write(f"ranks/{rank}.json", rank=rank)
    assert not any("slow_rank" in kinds(summary) for summary in cli_json("summary", "ranks"))
