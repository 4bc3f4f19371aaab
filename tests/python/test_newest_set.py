"""Directories that hold several sets of traces."""

import json
from pathlib import Path

import pytest

from jobs import cli, cli_json, json_lines, result_of

SECOND = 10**9


def write(rank, seconds, event="", host="node.example"):
    time = int((1_700_000_000 + seconds) * SECOND)
    return write_as(f"{host}.rank{rank}{event}.{time}.pt.trace.json", rank)


def write_as(name, rank=0):
    span = {"ph": "X", "cat": "cpu_op", "name": "work", "pid": 1, "tid": 1, "ts": 1, "dur": 5}
    path = Path("out", name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": [span]}))
    return str(path)


def summarised(*paths):
    """The files that `summary` read, and its lines about sets."""
    result = cli("summary", *paths, "--json")
    notes = [line for line in result.stderr.splitlines() if "several sets" in line]
    return sorted(trace["trace"] for trace in json_lines(result.stdout)), notes


def two_snapshots():
    import sidetrace

    sidetrace.start_flight(output="out")
    paths = []
    for step in (10, 9):
        sidetrace.step(step)
        with sidetrace.span("work"):
            paths.append(sidetrace.snapshot().wait().output)
    return paths


def test_the_newest_snapshot_is_taken_and_named():
    older, newer = (f"out/{Path(path).name}" for path in result_of(two_snapshots))
    paths, (note,) = summarised("out")
    assert paths == [newer]
    assert "took the newest: snapshot at step 9" in note
    assert note.endswith(older)
    assert summarised(older, newer) == (sorted([older, newer]), [])
    assert "snapshot at step 9" in cli("report", "out", "-o", "page.html").stderr


@pytest.mark.parametrize(
    ("older", "newest"),
    [
        ([(0, 0), (1, 0.1)], [(1, 5), (0, 5.1)]),
        ([(0, 0), (1, 0.1)], [(0, 5)]),
        ([(0, 0), (0, 1000)], [(0, 1001)]),
        ([(0, 0, ".hang.step3")], [(0, 60, ".hang.step8"), (1, 62, ".hang.step9", "other")]),
        ([(0, 0), (1, 99, ".slow_step.step3")], [(0, 100, ".crash.step5")]),
    ],
)
def test_a_set_ends_where_the_next_older_begins(older, newest):
    for file in older:
        write(*file)
    expected = sorted(write(*file) for file in newest)
    paths, notes = summarised("out")
    assert (paths, len(notes)) == (expected, 1)


@pytest.mark.parametrize(("killed_at", "trigger"), [(8, "hang"), (900, "crash")])
def test_a_hang_is_read_rather_than_the_kill_that_ended_it(killed_at, trigger):
    write(0, 0, ".hang.step3")
    sets = {
        "hang": [write(rank, 60 + rank, ".hang.step8") for rank in (0, 1)],
        "crash": [write(rank, 300 + rank, f".crash.step{killed_at}") for rank in (0, 1)],
    }
    paths, (note,) = summarised("out")
    assert paths == sets[trigger]
    assert ("before the job was killed: hang at step 8" in note) == (trigger == "hang")


def test_one_file_for_each_rank_is_one_set_whatever_the_times():
    paths = [write(0, 0), write(1, 9000, ".hang.step3"), write(0, 50, host="other")]
    assert summarised("out") == (sorted(paths), [])


def test_files_that_others_named_are_always_read():
    names = [f"host_77.{1_700_000_000 * SECOND + n}.pt.trace.json" for n in range(2)]
    paths = [
        write_as(name) for name in [*names, "a.rank0.json", "a.rank0.7.json", "a.rank0.8.json"]
    ]
    assert summarised("out") == (sorted(paths), [])


def test_merge_and_diff_take_every_set():
    write(0, 0)
    write(0, 60)
    assert cli_json("merge", "out", "-o", "all.json")[0]["traces"] == 2
    assert "several sets" not in cli("diff", "out", "out").stderr
