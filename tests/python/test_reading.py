"""Reading JSON traces: the whole event model, the forms that a file may take, and damage."""

import gzip
import json
import random
import subprocess
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

import sidetrace
from jobs import ROOT, SIDETRACE, cli, cli_json

SHARED = ROOT.parent / "shared" / "traces"
BASE_NS = 1_700_000_000_000_000_000
PIECE = 128 * 1024  # the reader takes this much text at a time
REWRITE = ("--to", "100000s")  # without an option, a sound file is only copied


def event(phase, name, ts, category="cpu_op", pid=50, tid=51, **more):
    return {"ph": phase, "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts} | more


def naming(what, pid, tid=0, **args):
    return {"ph": "M", "name": what, "pid": pid, "tid": tid, "ts": 0, "args": args}


ARGS = {
    "External id": 7,
    "Input Dims": [[2, 3], []],
    "nested": {"a": [None, True, -1.5e-7, 'é \U0001f680 "q" \\ \n']},
    "text": "naïve\t",
    "real": 0.1,
    "tiny": 1.25e-300,
    "negative": -3,
    "address": 2**64 - 1,
    "flag": False,
    "nothing": None,
}
EVENTS = [
    event("X", "child", 110.125, dur=30, args=ARGS),
    event("X", "parent", 100, dur=100.5, args={}),
    event("X", "cudaLaunchKernel", 150, "cuda_runtime", dur=10, args={"correlation": 9}),
    event("X", "gemm", 170, "kernel", 0, 7, dur=500, args={"correlation": 9, "stream": 7}),
    event("s", "ac2g", 150, "ac2g", id=9),
    event("f", "ac2g", 170, "ac2g", 0, 7, id=9, bp="e"),
    event("i", "[memory]", 120, "cpu_instant_event", s="t", args={"Bytes": 64}),
    event("C", "loss", 130, "counter", args={"value": 2.5}),
    event("X", "ProfilerStep#4", 90, "user_annotation", dur=2000, args={}),
    naming("process_name", 50, name="python"),
    naming("process_labels", 50, labels="CPU"),
    naming("process_name", 0, name="python"),
    naming("process_labels", 0, labels="GPU 0"),
    naming("thread_name", 50, 51, name="main"),
    naming("thread_name", 0, 7, name="stream 7"),
]
CLEAN = {
    "deviceProperties": [{"id": 0, "name": "A100", "numSms": 108}],
    "distributedInfo": {"backend": "nccl", "rank": 3, "world_size": 8},
    "baseTimeNanoseconds": BASE_NS,
    "host_name": "node7",
    "recipe": {"rate": 0.5, "note": "é"},
    "with_stack": 1,
    "traceEvents": EVENTS,
}


def save(contents, name="in.json"):
    text = contents if isinstance(contents, str | bytes) else json.dumps(contents)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


def refuse_constant(word):
    raise AssertionError(f"{word} is not JSON")


def parse(text):
    """With times in nanoseconds since the epoch."""
    trace = json.loads(text, parse_float=Decimal, parse_constant=refuse_constant)
    for each in trace["traceEvents"]:
        each["ts"] = trace.get("baseTimeNanoseconds", 0) + 1000 * each["ts"]
    return trace


def rewrite(contents):
    """The trace as it was understood, and what was said about it."""
    warning = cli("convert", save(contents), *REWRITE, "-o", "out.json").stderr
    return parse(Path("out.json").read_text()), warning


def timed(trace):
    events = [each for each in trace["traceEvents"] if each["ph"] != "M"]
    return sorted(events, key=lambda each: (each["ts"], each["ph"], each["name"]))


def titles(trace, what):
    return {
        (each["pid"], each["tid"]): each["args"]["name"]
        for each in trace["traceEvents"]
        if each["ph"] == "M" and each["name"] == what
    }


def meaning(contents):
    trace, warning = rewrite(contents)
    assert warning == ""
    names = [titles(trace, what) for what in ("process_name", "thread_name")]
    summary = cli_json("summary", "in.json")[0]
    return trace | {"traceEvents": (timed(trace), names), "summary": summary}


def test_every_kind_of_event_and_argument_is_read():
    trace, warning = rewrite(CLEAN)
    assert (timed(trace), warning) == (timed(parse(json.dumps(CLEAN))), "")
    assert titles(trace, "process_name") == {(50, 0): "python", (0, 0): "GPU 0"}
    assert titles(trace, "thread_name") == {(50, 51): "main", (0, 7): "stream 7"}
    for key in ("deviceProperties", "distributedInfo", "host_name", "recipe", "with_stack"):
        assert trace[key] == CLEAN[key]


def with_events(change):
    return CLEAN | {"traceEvents": [new for each in EVENTS for new in change(each)]}


def as_pair(each):
    if each["ph"] != "X":
        return [each]
    begin = {key: value for key, value in each.items() if key != "dur"} | {"ph": "B"}
    end = {"ph": "E", "pid": each["pid"], "tid": each["tid"], "ts": each["ts"] + each["dur"]}
    return [begin, end]


def in_time_order(trace):
    return trace | {"traceEvents": sorted(trace["traceEvents"], key=lambda each: each["ts"])}


def quoted(each):
    return [each | {key: str(each[key]) for key in ("pid", "tid", "id", "ts") if key in each}]


def backwards(members):
    return dict(reversed(members.items()))


TEXT = json.dumps(CLEAN).encode()
FORMS = {
    "pairs": with_events(as_pair),
    "nested pairs": in_time_order(with_events(as_pair)),
    "sorted keys": json.dumps(CLEAN, sort_keys=True),
    "reversed keys": backwards(with_events(lambda each: [backwards(each)])),
    "string ids": with_events(quoted),
    "old instants": with_events(lambda each: [each | {"ph": each["ph"].replace("i", "I")}]),
    "empty last event": CLEAN | {"traceEvents": [*EVENTS, {}]},
    "compact": json.dumps(CLEAN, separators=(",", ":"), ensure_ascii=False),
    "windows": "\ufeff" + json.dumps(CLEAN, indent="\t").replace("\n", "\r\n"),
    "spaced colons": json.dumps(CLEAN, separators=(" , ", " : ")),
    "gzip": gzip.compress(TEXT),
    "joined and padded gzip": gzip.compress(TEXT[:99]) + gzip.compress(TEXT[99:]) + bytes(100),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_means_the_same_in_any_form(form):
    assert meaning(FORMS[form]) == meaning(CLEAN)


def test_a_bare_array_is_a_trace():
    assert meaning(EVENTS) == meaning({"traceEvents": EVENTS})


def test_a_token_may_lie_across_two_pieces():
    body = '{"ph": "i", "name": "é\\u00e9", "ts": 12.5, "args": {"a": nan, "b": null}},'.encode()
    starts = [(count + 1) * PIECE - count for count in range(len(body))]
    text = bytearray(b"[" + b" " * (starts[-1] + len(body)) + b"{}]")
    for start in starts:
        text[start : start + len(body)] = body
    trace, warning = rewrite(bytes(text))
    found = [(each["name"], each["ts"], each["args"]) for each in timed(trace)]
    assert found == len(body) * [("éé", 12500, {"a": "NaN", "b": None})]
    assert "UTF-8" not in warning


def test_numbers_are_read_exactly():
    chance = random.Random(1)
    reals = [chance.uniform(-1, 1) * 10 ** chance.randint(-30, 30) for _ in range(500)]
    reals += [round(chance.uniform(-1000, 1000), chance.randint(1, 9)) for _ in range(500)]
    events = [event("i", "n", at, args={"x": real}) for at, real in enumerate(reals)]
    assert [float(each["args"]["x"]) for each in timed(rewrite(events)[0])] == reals


def test_rows_and_flows_that_are_named_by_words_stay_apart_and_keep_their_titles():
    trace, _ = rewrite(
        [
            event("X", "op", 0, dur=9),
            event("X", "a", 1, "Trace", "Spans", "first", dur=1),
            event("X", "b", 2, "Trace", "Spans", "second", dur=1),
            *(event(phase, "link", 3, id=link) for phase in "sf" for link in ("0x1f", "0x20")),
        ]
    )
    _, first, second, *flows = timed(trace)
    assert titles(trace, "process_name")[first["pid"], 0] == "Spans"
    rows = titles(trace, "thread_name")
    assert [rows[each["pid"], each["tid"]] for each in (first, second)] == ["first", "second"]
    assert list(Counter(each["id"] for each in flows).values()) == [2, 2]


def test_old_names_become_todays():
    old = ["Operator", "Runtime", "Kernel", "Memcpy", "Memset"]
    args = {"external id": 5, "Input dims": [[1]]}
    events = [
        event("X", "x", at, each, 0, "stream 7", dur=1, args=args) for at, each in enumerate(old)
    ]
    found = timed(rewrite(events)[0])
    today = ["cpu_op", "cuda_runtime", "kernel", "gpu_memcpy", "gpu_memset"]
    assert [each["cat"] for each in found] == today
    assert (found[2]["tid"], found[2]["args"]) == (7, {"External id": 5, "Input Dims": [[1]]})


def test_a_pipe_can_be_summarised():
    command = [SIDETRACE, "summary", "/dev/stdin", "--json"]
    piped = subprocess.run(command, input=gzip.compress(TEXT), capture_output=True, check=True)
    assert json.loads(piped.stdout)["operators"] == cli_json("summary", save(TEXT))[0]["operators"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [(b"", ""), (b'{"name": "\t"},', "first at byte {}"), (b'{"ts": 1, ?', "byte {}")],
    ids=["sound", "warning", "error"],
)
def test_a_large_file_on_many_threads_is_read_as_a_pipe_is_on_one(pack, damage, message):
    numbers = random.Random(0)
    events = [event("X", f"op{at % 9}", at, dur=numbers.random()) for at in range(30_000)]
    half = json.dumps(events)[1:-1].encode()
    packed = pack(b"[%s,%s%s]" % (half, damage, half))
    command = [SIDETRACE, "summary", "/dev/stdin", "--json"]
    piped = subprocess.run(command, input=packed, capture_output=True)
    with open(save(packed), "rb") as file:
        seekable = subprocess.run(command, stdin=file, capture_output=True)
    assert (seekable.stdout, seekable.stderr) == (piped.stdout, piped.stderr)
    assert seekable.returncode == damage.endswith(b"?")
    assert message.format(len(half) + 12) in seekable.stderr.decode()


def test_a_file_cut_anywhere_gives_its_whole_events():
    entry = json.dumps(event("X", "é", 1.5, dur=2, args={"a": [None, True]}), ensure_ascii=False)
    head, tail = f'{{"traceEvents": [{entry}'.encode(), f", {entry}]}}".encode()
    for length in range(len(tail)):
        result = cli("summary", save(head + tail[:length]), "--json")
        (operator,) = json.loads(result.stdout)["operators"]
        assert operator["calls"] == (1 if length < len(tail) - len("]}") else 2)
        assert f"cut short at byte {len(head) + length}," in result.stderr
        assert "UTF-8" not in result.stderr


@pytest.mark.parametrize(("missing", "least"), [(4, 3000), (5000, 1000)])
def test_cut_gzip_gives_what_it_has(missing, least):
    events = [event("X", "op", 7 * at, dur=at % 5 + 1, args={}) for at in range(3000)]
    trace, warning = rewrite(gzip.compress(json.dumps(events).encode())[:-missing])
    found = timed(trace)
    assert len(found) >= least
    assert found == timed(parse(json.dumps({"traceEvents": events})))[: len(found)]
    assert "cut short" in warning


@pytest.fixture
def ours():
    with sidetrace.record(output="ours.json") as capture, sidetrace.span("work"):
        pass
    return Path(capture.wait().output).read_text()


def test_a_cut_trace_of_ours_is_not_called_complete(ours):
    trace, _ = rewrite(ours[: ours.index('"deviceProperties"')])
    assert trace["sidetrace"]["outcome"] == "truncated"


def test_a_report_from_a_later_release_does_not_spoil_its_trace(ours):
    later = ours
    for word in ("complete", "collect", "ok"):
        assert f'"{word}"' in later
        later = later.replace(f'"{word}"', '"novel"')
    (summary,) = cli_json("summary", save(later))
    assert [each["name"] for each in summary["operators"]] == ["work"]


@pytest.mark.parametrize(
    ("written", "read", "cause"),
    [
        (b'"a\x01\nb"', "a\x01\nb", "raw control characters in strings, first at byte 42"),
        (b'"a\xff\xc3"', "a\\xff\\xc3", "invalid UTF-8, first at byte 42"),
        (b'["\xff"]', ["\\xff"], "invalid UTF-8, first at byte 42"),
        (b"nan", "NaN", "bare nan or inf, first at byte 40"),
        (b"[inf, -nan, -Infinity]", ["Infinity", "NaN", "-Infinity"], "nan or inf"),
    ],
)
def test_damage_that_kineto_writes_is_read_with_a_warning(written, read, cause):
    trace, warning = rewrite(b'[{"ph": "X", "ts": 1, "args": {"value": %s}, "dur": 2}]' % written)
    assert [each["args"]["value"] for each in timed(trace)] == [read]
    assert cause in warning
    assert cause in cli("summary", "in.json").stderr


@pytest.mark.parametrize(
    ("events", "durations", "cause"),
    [
        ([event("B", "a", 2)], [8], "no end, kept as unfinished: 1"),
        ([event("E", "a", 2)], [], "no begin, left out: 1"),
        (
            [event("B", "a", 2), event("B", "b", 3), event("E", "a", 9), event("E", "b", 4)],
            [2, 6],
            "out of time order",
        ),
        ([event("X", "a", None, dur=1)], [], "no time, left out: 1"),
        ([event("N", "a", 2, id=1), event("D", "a", 3, id=1)], [], "phases, left out: 2"),
    ],
)
def test_events_that_cannot_be_placed_are_counted(events, durations, cause):
    trace, warning = rewrite([event("X", "whole", 0, tid=1, dur=10), *events])
    assert [each["dur"] for each in timed(trace)] == [10, *durations]
    assert cause in warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"ts": 1} {"ts": 2}]', "byte 11: expected a comma"),
        ('\ufeff[{"ts": 1.2.3}]', "byte 11: a malformed number"),
        ('[{"a": 01}]', "byte 7: a malformed number"),
        ('[{"ts": "soon"}]', "byte 14: an event's ts or dur is not a number"),
        ('[{"ts": 1e30}]', "byte 12: a time is out of range"),
        ('[{"name": "\\x"}]', "byte 12: a bad escape in a string"),
        ('[{"name": 5}]', "byte 10: expected a string"),
        ("[] []", "byte 3: more text follows the value"),
    ],
)
def test_other_damage_is_named_with_its_file_and_offset(text, message):
    assert f"in.json: {message}" in cli("summary", save(text), status=1).stderr


@pytest.mark.parametrize(
    ("value_of", "limit", "cause"),
    [
        (lambda size: "[" * (size - 2) + "]" * (size - 2), 200, "over 200 levels"),
        (lambda size: f'"{"a" * size}"', 16 * 2**20, "longer than 16 MiB"),
    ],
    ids=["nesting", "string"],
)
def test_limits_are_as_stated(value_of, limit, cause):
    cli("summary", save(f'[{{"x": {value_of(limit)}}}]'))
    assert cause in cli("summary", save(f'[{{"x": {value_of(limit + 1)}}}]'), status=1).stderr


@pytest.mark.skipif(not SHARED.is_dir(), reason="Kineto's own traces are not in this checkout")
@pytest.mark.parametrize("name", ["alexnet-sync", "mi250", "a100-nccl"])
def test_kinetos_spans_are_read_as_python_reads_them(name):
    def args_of(span):
        return frozenset(
            (key, repr(value) if isinstance(value, list | dict) else value)
            for key, value in ({"External id": 0} | span.get("args", {})).items()
        )

    def spans(trace):
        return Counter(
            (each["cat"], each["name"], each["ts"], each["dur"], args_of(each))
            for each in trace["traceEvents"]
            if each["ph"] == "X"
        )

    packed = (SHARED / f"{name}.json.gz").read_bytes()
    trace, warning = rewrite(packed)
    assert (spans(trace), warning) == (spans(parse(gzip.decompress(packed))), "")
