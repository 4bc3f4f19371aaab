"""Phases, lines, functions and findings of made traces, with exact figures."""

import csv
import io
import itertools
from pathlib import Path

import pytest

from jobs import cli, cli_json
from made_traces import HOST, sampled, span, write

MS = 1000
LIBRARY = "/env/lib/python3.12/site-packages"
MAIN = "<module> (/proj/train.py:9)"
FORWARD = [MAIN, f"_call_impl ({LIBRARY}/torch/nn/modules/module.py:1)"]
LOGGING = [MAIN, "log (/proj/train.py:4)", "dumps (/env/lib/python3.12/json/__init__.py:238)"]


def steps_of(make_step, count=4, length=100 * MS):
    return [
        event
        for number in range(count)
        for event in [
            span(f"ProfilerStep#{number}", number * length, length, "user_annotation"),
            *make_step(number * length, number),
        ]
    ]


def usual_step(start, _=0):
    """10 ms of data, 20 forward, 30 backward and 5 in the optimizer; 35 are left."""
    return [
        span("enumerate(DataLoader)#_Iter.__next__", start, 10 * MS, "user_annotation"),
        span("aten::mm", start + 10 * MS, 20 * MS),
        span("autograd::engine::evaluate_function: MmBackward0", start + 30 * MS, 30 * MS, tid=7),
        span("Optimizer.step#SGD.step", start + 60 * MS, 5 * MS, "user_annotation"),
        span("aten::add_", start + 60 * MS, 5 * MS),
    ]


def logging_step(start, _=0):
    return [
        *usual_step(start),
        *sampled(FORWARD, start + 10 * MS, 20 * MS),
        *sampled(LOGGING, start + 65 * MS, 25 * MS),
        *sampled([MAIN, "log (/proj/train.py:5)"], start + 90 * MS, 10 * MS),
    ]


def rows(view, *flags):
    (summary,) = cli_json("summary", "t.json", "--by", view, *flags)
    return {row["name"]: round(1000 * row["seconds"] / 4, 6) for row in summary["rows"]}


def findings():
    return cli_json("summary", "t.json")[0]["findings"]


PHASES = {"data": 10, "forward": 20, "backward": 30, "optimizer": 5, "collective": 0, "compile": 0}


@pytest.mark.parametrize(
    ("make_step", "rest"),
    [(usual_step, {"python": 0, "other": 35}), (logging_step, {"python": 35, "other": 0})],
)
def test_phases_add_up_and_what_nothing_explains_is_other(make_step, rest):
    write("t.json", steps_of(make_step))
    assert rows("phase") == PHASES | rest


def test_a_closure_leaves_the_optimizer_only_its_update():
    def with_closure(start, _):
        whole = span("Optimizer.step#SGD.step", start + 10 * MS, 55 * MS, "user_annotation")
        return [each for each in usual_step(start) if "Optimizer" not in each["name"]] + [whole]

    write("t.json", steps_of(with_closure))
    assert rows("phase") == PHASES | {"python": 0, "other": 35}


def test_a_loader_that_runs_ahead_on_another_thread_is_no_wait():
    def with_prefetch(start, _):
        loading = span("enumerate(DataLoader)#_Iter.__next__", start, 99 * MS, tid=8)
        return [span("aten::mm", start, 100 * MS), loading]

    write("t.json", steps_of(with_prefetch))
    assert (rows("phase")["data"], findings()) == (0, [])


def test_lines_and_functions_are_the_users_innermost():
    write("t.json", steps_of(logging_step))
    assert rows("line") == {"train.py:4": 25, "train.py:9": 20, "train.py:5": 10}
    assert rows("function") == {"log": 35, "<module>": 20}
    assert rows("line", "--mine", "js*n/", "--top", "1") == {"json/__init__.py:238": 25}
    assert cli("summary", "t.json", "--by", "function").stdout == (
        "  PER STEP  % OF STEP     PYTHON  FUNCTION\n"
        "   35.0 ms      35.0%    35.0 ms  log, most at train.py:4\n"
        "   20.0 ms      20.0%          0  <module>, most at train.py:9\n"
        "   45.0 ms      45.0%             (no stack known)\n"
        "A library's time counts where you call it. --mine PACKAGE/ looks inside.\n"
    )
    table = csv.DictReader(io.StringIO(cli("summary", "t.json", "--by", "line", "--csv").stdout))
    assert [(row["file"], row["line"], float(row["seconds"])) for row in table][:1] == [
        ("/proj/train.py", "4", 0.1)
    ]


def test_the_first_lines_say_what_to_change():
    write("t.json", steps_of(logging_step))
    assert cli("summary", "t.json").stdout.splitlines()[:2] == [
        "Step: 100 ms. data 10%, forward 20%, backward 30%, optimizer 5%, python 35%",
        "1. 25.0 ms of each step (25%) is Python outside any operator: train.py:4 in log, calling"
        " json.dumps. Do that less often, on less data, or in another process.",
    ]
    (finding,) = findings()
    assert (finding["order"], finding["kind"], finding["seconds"]) == (1, "python_time", 0.025)
    assert finding["place"] == {"file": "/proj/train.py", "line": 4, "function": "log"}


def test_findings_are_ordered_by_the_time_lost():
    def make_step(start, _):
        return [
            span("aten::mm", start, 10 * MS),
            *sampled(LOGGING, start + 10 * MS, 20 * MS),
            *sampled([MAIN, "save (/proj/io.py:3)"], start + 30 * MS, 45 * MS, "sleeping"),
            *sampled([MAIN], start + 75 * MS, 25 * MS),
            span("garbage collection", start + 75 * MS, 25 * MS, "gc"),
        ]

    write("t.json", steps_of(make_step))
    assert [(each["order"], each["kind"], each["share"]) for each in findings()] == [
        (1, "waiting", 0.45),
        (2, "garbage_collection", 0.25),
        (3, "python_time", 0.2),
    ]


def test_python_that_is_spread_over_many_lines_is_added_up():
    def make_step(start, _):
        lines = [[MAIN, f"log (/proj/train.py:{20 + at})"] for at in range(5)]
        runs = (
            sampled(each, start + (40 + 12 * at) * MS, (12 - at) * MS)
            for at, each in enumerate(lines)
        )
        return [span("aten::mm", start, 40 * MS), *(event for run in runs for event in run)]

    write("t.json", steps_of(make_step))
    (finding,) = findings()
    assert (finding["share"], finding["place"]["line"]) == (0.5, 20)


@pytest.mark.parametrize(("lines", "found"), [([7] * 5, 1), (range(5), 0)])
def test_inside_a_framework_only_one_costly_line_is_a_finding(lines, found):
    def make_step(start, _):
        trainer = [MAIN, f"train ({LIBRARY}/trainer/api.py:1)"]
        events = [span("aten::mm", start, 50 * MS)]
        events += sampled(
            [*trainer, f"loop ({LIBRARY}/trainer/loop.py:99)", FORWARD[1]], start, 50 * MS
        )
        for at, line in enumerate(lines):
            frames = [f"loop ({LIBRARY}/trainer/loop.py:{line})", f"log ({LIBRARY}/board.py:1)"]
            events += sampled(trainer + frames, start + (50 + 10 * at) * MS, 10 * MS)
        return events

    write("t.json", steps_of(make_step))
    said = "train.py:9 in <module>, through trainer/loop.py:7 in loop, calling board.log."
    assert [(said in each["text"], each["place"]["line"]) for each in findings()] == [
        (True, 9)
    ] * found


def test_a_slow_step_is_blamed_on_the_line_that_only_it_runs():
    model = [FORWARD[1], "forward (/proj/model.py:3)"]
    bounds = [0, 10, 20, 1020, 1030]
    events = [span("aten::mm", 0, 1030 * MS)]
    for number, (start, end) in enumerate(itertools.pairwise(bounds)):
        events.append(span(f"ProfilerStep#{number}", start * MS, (end - start) * MS))
    events += sampled([MAIN, *model], 0, 19 * MS) + sampled([MAIN, *model], 1021 * MS, 9 * MS)
    events += sampled([MAIN, "evaluate (/proj/train.py:2)", *model], 19 * MS, 1002 * MS)
    write("t.json", events)
    assert [(each["kind"], each["place"]["function"]) for each in findings()] == [
        ("slow_step", "evaluate")
    ]


def test_one_slow_step_is_not_a_habit():
    def make_step(start, number):
        pause = sampled([MAIN, "save (/proj/io.py:3)"], start + MS, 99 * MS, "sleeping")
        return [span("aten::mm", start, MS), *pause] if number == 2 else usual_step(start)

    write("t.json", steps_of(make_step))
    assert findings() == []


@pytest.mark.parametrize(("wakes_ms", "blamed"), [(90, "/proj/feed.py"), (40, "/proj/train.py")])
def test_a_sleeping_thread_is_blamed_only_if_it_ends_the_waits(wakes_ms, blamed):
    getting = [MAIN, "get (/env/lib/python3.12/queue.py:171)"]

    def make_step(start, _):
        feeding = ["feed (/proj/feed.py:2)"]
        return [
            *sampled(getting, start, 90 * MS, "waiting for a lock"),
            span("aten::mm", start + 90 * MS, 10 * MS),
            *sampled(feeding, start + (wakes_ms - 100) * MS, 100 * MS, "sleeping", tid=HOST + 1),
        ]

    write("t.json", steps_of(make_step))
    assert [(each["kind"], each["place"]["file"]) for each in findings()] == [("waiting", blamed)]


def test_the_producer_is_named_although_its_waiter_wakes_late():
    getting = [MAIN, "get (/env/lib/python3.12/queue.py:171)"]
    events = []
    for number in range(4):
        start = (1 + number) * 400 * MS
        events += [
            span(f"ProfilerStep#{number}", start, 400 * MS, cat="user_annotation"),
            *sampled(getting, start, 395 * MS, "waiting for a lock"),
            span("aten::mm", start + 395 * MS, 5 * MS),
            *sampled(["feed (/proj/feed.py:2)"], start - 8 * MS, 400 * MS, "sleeping", HOST + 1),
        ]
    events += sampled(["feed (/proj/feed.py:2)"], 1992 * MS, 8 * MS, "sleeping", HOST + 1)
    write("t.json", events)
    assert [each["place"]["file"] for each in findings()] == ["/proj/feed.py"]


def test_one_long_sleep_does_not_make_a_poller_a_rival_of_the_producer():
    def make_step(start, _):
        polls = [(ms, 1) for ms in range(100) if not 20 <= ms < 40] + [(20, 20)]
        getting = [MAIN, "get (/env/lib/python3.12/queue.py:171)"]
        return [
            *sampled(getting, start, 90 * MS, "waiting for a lock"),
            span("aten::mm", start + 90 * MS, 10 * MS),
            *sampled(["feed (/proj/feed.py:2)"], start - 10 * MS, 100 * MS, "sleeping", HOST + 1),
            *(
                event
                for ms, length in polls
                for event in sampled(
                    ["poll (/proj/poll.py:3)"], start + ms * MS, length * MS, "sleeping", HOST + 2
                )
            ),
        ]

    write("t.json", steps_of(make_step))
    assert [each["place"]["file"] for each in findings()] == ["/proj/feed.py"]


@pytest.mark.parametrize(
    ("inside", "remedy"),
    [
        (f"fetch ({LIBRARY}/torch/utils/data/_utils/fetch.py:5)", "Give the DataLoader workers"),
        ("get (/env/lib/python3.12/multiprocessing/queues.py:1)", "More workers"),
        ("start (/env/lib/python3.12/multiprocessing/process.py:1)", "persistent_workers=True"),
    ],
)
def test_the_remedy_for_slow_data_fits_the_loader(inside, remedy):
    loading = [MAIN, f"__next__ ({LIBRARY}/torch/utils/data/dataloader.py:1)", inside]
    write(
        "t.json", steps_of(lambda start, _: sampled(loading, start, 50 * MS, "waiting for a CPU"))
    )
    assert [each["kind"] for each in findings()] == ["data_wait", "descheduled"]
    assert remedy in findings()[0]["text"]


def test_the_host_is_not_blamed_while_the_gpu_has_work():
    write("t.json", [*steps_of(logging_step), span("gemm", 0, 400 * MS, "kernel", 0, 7)])
    assert findings() == []


def test_names_stay_text():
    frames = ["=a;\x1b[2J (/w/=b\n;.py:1)"]
    write(
        "t.json",
        steps_of(lambda at, _: [span("aten::mm", at, MS), *sampled(frames, at + MS, 99 * MS)]),
    )
    for flags in [], ["--by", "line"], ["--by", "function", "--csv"], ["--csv=findings"]:
        text = cli("summary", "t.json", *flags).stdout
        assert text.replace("\n", "").isprintable()
        assert ',"=' not in text
    assert findings()[0]["place"] == {"file": "/w/=b\n;.py", "line": 1, "function": "=a;\x1b[2J"}
    cli("convert", "t.json", "-o", "t.folded")
    assert Path("t.folded").read_text() == f"{HOST};=a,\\x1b[2J (/w/=b\\x0a,.py:1) 396000\n"


def test_collapsed_stacks_have_each_stacks_microseconds():
    write("t.json", steps_of(logging_step))
    cli("convert", "t.json", "--steps", "1-2", "-o", "out/t.folded")
    assert sorted(Path("out/t.folded").read_text().splitlines()) == [
        f"{HOST};{';'.join(FORWARD)} 40000",
        f"{HOST};{';'.join(LOGGING)} 50000",
        f"{HOST};{MAIN};log (/proj/train.py:5) 20000",
    ]


def test_a_trace_without_stacks_says_so():
    write("t.json", steps_of(usual_step))
    assert "neither samples nor Python calls" in cli("summary", "t.json", "--by", "line").stdout
    assert "neither samples" in cli("convert", "t.json", "-o", "t.folded", status=1).stderr
    assert not Path("t.folded").exists()


@pytest.mark.parametrize("flags", ["--by size", "--by line --filter x", "--by line --csv=steps"])
def test_bad_options_are_refused(flags):
    assert "--by" in cli("summary", write("t.json", []), *flags.split(), status=2).stderr
