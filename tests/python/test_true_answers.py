"""An answer is true, or absent: traces that invite a wrong line or a wrong cause."""

import json
import re
from pathlib import Path

import pytest

from jobs import ROOT, cli, cli_json
from made_traces import HOST, sampled, span, write
from test_findings import findings_of, first_of
from test_views import FORWARD, LIBRARY, LOGGING, MAIN, MS, steps_of

LOADER = [MAIN, f"__next__ ({LIBRARY}/torch/utils/data/dataloader.py:1)"]
FETCH = f"fetch ({LIBRARY}/torch/utils/data/_utils/fetch.py:1)"


def counted(count, *arguments, **options):
    state, *frames = sampled(*arguments, **options)
    return [state | {"args": {"samples": count}}, *frames]


def operators_then(stack, count):
    def step(start, _):
        return [span("aten::mm", start, 10 * MS), *counted(count, stack, start, 100 * MS)]

    return step


def test_a_stretched_sample_names_no_line():
    """Many short samples do not make up for the one that covers most of the time."""
    events = steps_of(lambda start, _: [span("aten::mm", start, 10 * MS)])
    late = counted(1, LOGGING, 20 * MS, 380 * MS)
    write("t.json", [*events, *counted(20, LOGGING, 0, 20 * MS), *late])
    (finding,) = findings_of("t.json")
    assert (finding["place"], round(finding["share"], 2)) == (None, 0.9)
    assert "is spent outside any operator. There are too few samples" in finding["text"]
    assert cli("summary", "t.json").stdout.count("Capture more steps") == 1
    assert "too few samples" in cli("summary", "t.json", "--by", "line").stdout


def test_the_largest_cost_is_given_though_only_a_smaller_has_enough_samples():
    def step(start, _):
        return [
            span("aten::mm", start, 25 * MS),
            *counted(1, [MAIN, "big (/proj/train.py:4)"], start + 25 * MS, 55 * MS),
            *counted(20, [MAIN, "small (/proj/train.py:6)"], start + 80 * MS, 20 * MS),
        ]

    found = findings_of(write("t.json", steps_of(step, count=3)))
    lines = {round(each["share"], 2): (each["place"] or {}).get("line") for each in found}
    assert lines == {0.55: None, 0.2: 6}


def test_a_low_rate_is_enough_in_a_long_trace():
    write("t.json", steps_of(operators_then(LOGGING, 1), count=20))
    assert first_of("python_time", "t.json")["place"]["line"] == 4
    assert "too few" not in cli("summary", "t.json").stdout


def slow_step(extra_samples, has_operators=True):
    """Five steps of 20 ms at 100 Hz, of which the third has 60 ms more."""
    events, start = [], 0
    for number in range(5):
        extra = 60 * MS * (number == 2)
        events += [span(f"ProfilerStep#{number}", start, 20 * MS + extra, "user_annotation")]
        events += [span("aten::mm", start, 20 * MS)] * has_operators
        events += counted(2, FORWARD, start, 20 * MS)
        if extra:
            events += counted(extra_samples, [MAIN, "f (/proj/train.py:5)"], start + 20 * MS, extra)
        start += 20 * MS + extra
    return write("t.json", events)


@pytest.mark.parametrize(("samples", "line"), [(6, 5), (1, None)])
def test_a_slow_step_gets_its_line_from_a_punctual_sampler(samples, line):
    finding = first_of("slow_step", slow_step(samples))
    assert (finding["place"] or {}).get("line") == line
    assert ("too few samples" in finding["text"]) == (line is None)


def test_without_operators_a_line_is_named_but_not_called_python():
    text = cli("summary", slow_step(6, has_operators=False)).stdout
    assert text.startswith("Step: 32.0 ms. forward 62%, other 38%\n")
    assert "60.0 ms more than usual is spent at train.py:5 in f. The trace has no operators" in text
    assert re.search(r"37.5% +- +train.py:5", text)
    (summary,) = cli_json("summary", "t.json", "--by", "line")
    assert {row["python_seconds"] for row in summary["rows"]} == {None}
    (summary,) = cli_json("summary", "t.json", "--by", "critical-path")
    assert {row["kind"] for row in summary["rows"]} == {"host"}


def test_a_loaders_line_is_named_though_other_samples_reach_into_its_span():
    def step(start, _):
        return [
            span("enumerate(DataLoader)#_Iter.__next__", start, 90 * MS, "user_annotation"),
            span("aten::mm", start + 90 * MS, 10 * MS),
            *counted(4, [*LOADER, FETCH, "read (/proj/data.py:7)"], start, 40 * MS, "sleeping"),
            *counted(1, FORWARD, start + 40 * MS, 60 * MS),
        ]

    text = first_of("data_wait", write("t.json", steps_of(step)))["text"]
    assert "loading data in the training process, most at data.py:7 in read" in text


def test_the_line_that_hung_is_not_blamed_for_earlier_waits():
    def step(start, _):
        return [span("aten::mm", start, 10 * MS), *sampled(FORWARD, start, 10 * MS)]

    def worker(line, start, length):
        stack = [FETCH, f"read (/proj/data.py:{line})"]
        return [each | {"pid": HOST + 1} for each in sampled(stack, start, length, tid=HOST + 1)]

    waiting = [*LOADER, "get (/env/lib/python3.12/multiprocessing/queues.py:1)"]
    events = [*steps_of(step), *worker(7, 0, 400 * MS), *worker(9, 400 * MS, 5000 * MS)]
    for number, length in enumerate([90, 90, 90, 5090]):
        events += sampled(waiting, (100 * number + 10) * MS, length * MS, "waiting for a lock")
    assert first_of("data_wait", write("t.json", events))["place"]["line"] == 7


def test_one_reason_for_all_ranks_is_said_once():
    def warnings(*reasons):
        for rank, words in enumerate(reasons):
            report = {"id": "1", "rank": rank, "outcome": "partial", "stage": "collect"}
            reason, *failed = words.split()
            report |= {"reason": reason, "message": f"Of rank {rank}."}
            report["sources"] = {name: {"status": "error", "reason": "late"} for name in failed}
            write(f"job/{rank}.json", steps_of(lambda *_: []), sidetrace=report)
        return cli("summary", *sorted(Path("job").iterdir())).stderr.splitlines()

    assert warnings("ring_gap", "ring_gap", "ring_gap") == [
        "sidetrace: all 3 traces, such as rank 0's: partial in stage collect (ring_gap): Of rank 0."
    ]
    assert len(warnings("ring_gap", "ring_gap", "ring_short")) == 3
    assert len(warnings(*["source_failed cuda"] * 3)) == 1
    assert len(warnings("source_failed cuda", "source_failed cuda", "source_failed children")) == 3


@pytest.mark.parametrize("name", ["job.json", "job.pftrace", "job.xplane.pb"])
def test_a_merged_trace_says_what_it_cannot_show(name):
    ranks = ROOT / "examples/traces/ranks"
    cli("merge", ranks, "-o", name)
    result = cli("summary", name)
    assert "is merged from several ranks" in result.stderr
    assert "Findings: none" not in result.stdout
    cli("merge", min(ranks.iterdir()), "-o", name)
    assert "merged" not in cli("summary", name).stderr


def job_of(path, *lines, directory="/proj", has_operators=True):
    """Each step has 10 ms of an operator, and then each (stack in `log`, milliseconds)."""

    def step(start, _):
        events = [span("aten::mm", start, 10 * MS)] * has_operators
        events += sampled(FORWARD, start, 10 * MS)
        start += 10 * MS
        for (number, *callees), length in lines:
            stack = [MAIN, f"log ({directory}/train.py:{number})", *callees]
            events += sampled(stack, start, length * MS)
            start += length * MS
        return events

    return write(path, steps_of(step, length=(10 + sum(length for _, length in lines)) * MS))


def lines_changed(*paths):
    (diff,) = cli_json("diff", *paths)
    return [
        (
            *((line[key] or {}).get("line") for key in ("before_place", "after_place")),
            round(1000 * line["change_seconds"]),
        )
        for line in diff["lines"]
    ]


def test_diff_lists_a_removed_line_first_and_not_those_that_it_moved():
    before = job_of("a.json", ([4, LOGGING[-1]], 80), ([5], 5), ([6], 20))
    after = job_of("b.json", ([4], 5), ([5], 20), directory="/branch")
    assert lines_changed(before, after) == [(4, None, -80)]
    assert lines_changed(after, before) == [(None, 4, 80)]
    assert cli_json("diff", before, after)[0]["changes"] == []
    row = " ".join(cli("diff", before, after).stdout.splitlines()[6].split())
    assert row == "-80.0 ms gone 80.0 ms - - host train.py:4 in log, calling json.dumps (in Python)"


@pytest.mark.parametrize("shift", [0, 1, 30])
def test_diff_finds_the_line_that_grew_wherever_it_has_moved(shift):
    before = job_of("a.json", ([4], 10), ([5], 50))
    after = job_of("b.json", ([4 + shift], 30), ([5 + shift], 50))
    assert lines_changed(before, after) == [(4, 4 + shift, 20)]


def test_diff_knows_a_moved_line_whichever_of_its_calls_takes_longer():
    for name, line, ms in ("a.json", 4, 31), ("b.json", 5, 29):
        own = [MAIN, f"log (/proj/train.py:{line})"]

        def step(start, _, own=own, ms=ms):
            return [
                span("aten::mm", start, 40 * MS),
                *sampled([*own, f"dumps ({LIBRARY}/json/a.py:1)"], start + 40 * MS, ms * MS),
                *sampled(own, start + (40 + ms) * MS, (60 - ms) * MS),
            ]

        write(name, steps_of(step))
    assert cli_json("diff", "a.json", "b.json")[0]["lines"] == []


def test_diff_compares_lines_only_of_traces_that_were_recorded_alike():
    before = job_of("a.json", ([4], 50))
    assert lines_changed(before, job_of("b.json", ([4], 20), has_operators=False)) == []
    events = json.loads(Path(before).read_text())["traceEvents"]
    write("b.json", [each for each in events if each["cat"] != "python_sample"])
    assert lines_changed(before, "b.json") == []
