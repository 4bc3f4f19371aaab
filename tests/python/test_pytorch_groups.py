"""gloo's spans name their process group and their place in its sequence."""

from pathlib import Path

import pytest

from jobs import SIDETRACE, cli_json, finish, needs_pytorch, script, wait_until
from traces import load, start

pytestmark = [pytest.mark.usefixtures("_addon"), needs_pytorch("2.14", "groups take no hooks")]


def collectives(trace, only_unfinished=False):
    keys = ("Process Group Name", "Process Group Description", "Seq")
    spans = sorted(trace.spans(category="user_annotation"), key=start)
    return [
        (span["name"], *map(span["args"].get, keys))
        for span in spans
        if span["name"].startswith("gloo:")
        and (span["args"].get("unfinished") or not only_unfinished)
    ]


def part_ways(rank):
    import os

    import torch
    import torch.distributed as dist

    import sidetrace

    sidetrace.start_flight()
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
    experts = dist.new_group(group_desc="experts")
    tensor = torch.ones(4)
    for _ in range(3):
        dist.all_reduce(tensor)
        if rank < 2:  # gloo's own count would now differ between the ranks
            (dist.send if rank == 0 else dist.recv)(tensor, 1 - rank)
        sidetrace.step()
    dist.monitored_barrier()
    dist.all_reduce(tensor, group=experts)
    assert tensor.tolist() == [81] * 4
    with sidetrace.span("parted"):
        dist.all_reduce(tensor, group=experts if rank == 1 else None)


def test_ranks_that_hang_in_different_groups_are_told_apart(spawn):
    for rank in range(3):
        world = {"RANK": str(rank), "WORLD_SIZE": "3"}
        spawn(SIDETRACE, "run", "--flight", "--", *script(part_ways, rank), env=world)

    def is_stuck(status):
        inside = {thread["inside"] for thread in status.get("threads") or []}
        return {"parted", "gloo:all_reduce"} <= inside

    wait_until(lambda: sum(map(is_stuck, cli_json("status", status=None))) == 3)
    reports = cli_json("capture", "--last", "1h", "-o", "out/", status=None)
    traces = [load(report["output"]) for report in reports]
    assert [collectives(trace, only_unfinished=True) for trace in traces] == [
        [("gloo:all_reduce", "0", "default_pg", 4)],
        [("gloo:all_reduce", "1", "experts", 2)],
        [("gloo:all_reduce", "0", "default_pg", 4)],
    ]
    assert collectives(traces[0])[:3] == [
        ("gloo:all_reduce", "0", "default_pg", 1),
        ("gloo:send", "0", "default_pg", None),
        ("gloo:all_reduce", "0", "default_pg", 2),
    ]


def train_unobserved_at_first(rank):
    import os
    import weakref

    import torch
    import torch.distributed as dist

    def join(store):
        dist.init_process_group("gloo", f"file://{os.getcwd()}/{store}", rank=rank, world_size=2)

    def train(steps):
        for _ in range(steps):
            model(torch.ones(2)).sum().backward()

    def record(name, work):
        with sidetrace.record(output=f"{name}{rank}.json") as capture:
            work()
        capture.wait()

    join("first")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    import sidetrace

    record("plain", lambda: train(1))
    train(3 + rank)
    sidetrace.start_flight()
    record("early", lambda: train(2 - rank))
    train(2)
    record("late", lambda: train(1))
    count = dist.group.WORLD._get_sequence_number_for_group()
    model = None
    dist.destroy_process_group()
    join("second")
    record("anew", lambda: dist.broadcast(torch.ones(1), 0))
    group = weakref.ref(dist.group.WORLD)
    dist.destroy_process_group()
    assert group() is None
    return count


def test_the_count_runs_from_the_groups_creation_whenever_recording_begins(spawn):
    jobs = [spawn(*script(train_unobserved_at_first, rank)) for rank in range(2)]
    (count,) = {int(finish(job)[0]) for job in jobs}

    def numbers(name):
        return [[each[3] for each in collectives(load(path))] for path in sorted(Path().glob(name))]

    assert numbers("plain*") == [[None], [None]]  # a capture alone leaves no hook behind
    assert numbers("early*") == [[count - 4, count - 3], [count - 3]]
    assert numbers("late*") == [[count], [count]]
    assert numbers("anew*") == [[1], [1]]
