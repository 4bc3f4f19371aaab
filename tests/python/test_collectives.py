"""Which kernels communicate, how fast, and who is late in tensor- and pipeline-parallel jobs."""

import pytest

from gpu_job import MS, GpuJob, shapes
from jobs import cli_json
from made_traces import span, write


@pytest.mark.parametrize(
    ("operator", "kernel", "category"),
    [
        ("Dispatch", "void deep_ep::internode::dispatch<true, 4>(int*)", "communication"),
        ("Combine", "void dpsk::ep::intranode::combine<8>(int*)", "communication"),
        ("f", "void vllm::cross_device_reduce_2stage<float, 4>(float*)", "communication"),
        ("f", "_ZN6trtllm22oneShotAllReduceKernelIfEEvPT_", "communication"),
        ("_C_custom_ar::all_reduce", "anything", "communication"),
        ("record_param_comms", "anything", "communication"),
        ("Dispatch", "void deep_ep::layout::get_dispatch_layout<8>(int*)", "compute"),
        ("aten::sum", "void reduce_kernel<cub::BlockAllReduce<float>>(float*)", "compute"),
        ("f", "triton_poi_fused_add_all_reduce_0", "compute"),
        ("symm_mem::fused_all_gather_matmul", "gemm", "compute"),
    ],
)
def test_communication_is_known_by_its_name_or_its_launch(operator, kernel, category):
    job = GpuJob()
    job.op(operator, MS, kernel)
    summary = job.summary()
    assert summary["kernels"][0]["category"] == category
    assert summary["gpu"][f"{category}_seconds"] == 0.001


def test_an_operator_inside_a_collective_computes():
    job = GpuJob()
    with job.inside("c10d::allgather_"):
        job.op("aten::cat", MS)
    assert job.summary()["kernels"][0]["category"] == "compute"


def write_job(ranks, body):
    """`body` gives a step's parts for a rank: milliseconds of compute, or a collective."""
    jobs = [GpuJob() for _ in range(ranks)]
    for _ in range(4):
        steps = [job.step() for job in jobs]
        for step in steps:
            step.__enter__()
        for parts in zip(*map(body, range(ranks)), strict=True):
            ready = [job.free[7] for job in jobs]
            for job, part in zip(jobs, parts, strict=True):
                if isinstance(part, tuple):
                    name, group, ms = part
                    job.collective(name, group, max(ready[rank] for rank in group) + ms * MS, 10**6)
                elif part:
                    job.op("aten::mm", part * MS)
        for job, step in zip(jobs, steps, strict=True):
            job.synchronise()
            step.__exit__(None, None, None)
    for rank, job in enumerate(jobs):
        job.events = [event | {"ts": event["ts"] + rank * 10**6} for event in job.events]
        job.write(f"job/{rank}.json", rank)


def slow_ranks():
    summaries = cli_json("summary", "job")
    return [s["rank"] for s in summaries for f in s["findings"] if f["kind"] == "slow_rank"]


def pair_of(rank):
    return [rank & ~1, rank | 1]


@pytest.mark.parametrize("slow", [[], [5]])
def test_a_rank_that_its_tensor_group_held_up_is_not_blamed_in_its_data_group(slow):
    def body(rank):
        data_group = list(range(rank % 2, 8, 2))
        work = 50 + 30 * (rank in slow)
        return [work, ("allreduce", pair_of(rank), 5), 10, ("allreduce", data_group, 5)]

    write_job(8, body)
    assert slow_ranks() == slow


@pytest.mark.parametrize("slow", [[], [0], [3]])
def test_the_stages_of_a_pipeline_are_compared_within_themselves(slow):
    def body(rank):
        is_first, stages = rank < 2, [rank % 2, rank % 2 + 2]
        stage = [(20 if is_first else 60) + 30 * (rank in slow), ("allreduce", pair_of(rank), 2)]
        forward, back = (("send", stages, 1), ("recv", stages, 1))[:: 1 if is_first else -1]
        return [*(stage if is_first else [0, 0]), forward, *([0, 0] if is_first else stage), back]

    write_job(4, body)
    assert slow_ranks() == slow


@pytest.mark.parametrize(
    ("name", "factor"),
    [("allreduce", 1.5), ("_allgather_base", 0.75), ("all_to_all", 0.75), ("broadcast", 1)],
)
def test_bandwidth_is_of_the_shortest_call_and_the_rest_is_skew(name, factor):
    write_job(4, lambda rank: [10 + 6 * (rank == 2), (name, [0, 1, 2, 3], 2)])
    (row,) = cli_json("summary", "job", "--by", "collective")[0]["rows"]
    assert (row["name"], row["group"], row["bytes"], row["calls"]) == (name, "0-1-2-3", 4e6, 4)
    assert (row["seconds"], row["skew_seconds"]) == pytest.approx((0.032, 0.006))
    assert row["bus_bytes_per_second"] == pytest.approx(factor * 4e6 / 0.002)
    (alone,) = cli_json("summary", "job/0.json", "--by", "collective")[0]["rows"]
    assert alone["skew_seconds"] is None


def test_a_collective_on_the_host_has_its_inputs_size_and_the_worlds():
    events = [span("gloo:all_reduce", 0, MS, "user_annotation", **shapes([[250, 4]]))]
    write("t.json", events, distributedInfo={"rank": 0, "world_size": 2})
    (row,) = cli_json("summary", "t.json", "--by", "collective")[0]["rows"]
    assert (row["name"], row["bytes"], row["bus_bytes_per_second"]) == ("all_reduce", 4000, 4e6)
