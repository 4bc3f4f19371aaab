"""`sidetrace report`, as a browser shows it."""

import json
import os
from pathlib import Path

import pytest

import browser
import jobs
from gpu_job import repeated
from made_traces import sampled

SIZE_LIMIT = 5_000_000
TIMELINE = "#timeline canvas"
# Pixels down the timeline to the spans at depths 0 and 1 of its first row.
OUTERMOST, NESTED = 45, 62


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with browser.started(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def show(chromium):
    def open_report(*traces, **options):
        [written] = jobs.cli_json("report", *traces, "-o", "page.html", **options)
        page = Path(written["output"])
        assert page.stat().st_size == written["bytes"] < SIZE_LIMIT
        chromium.open(page.as_uri())
        assert [url for url in chromium.requests() if url != "data:,"] == [page.as_uri()]
        return chromium

    yield open_report
    assert chromium.errors() == []


def span(name, start, duration, category="cpu_op", pid=1, tid=1):
    place = {"pid": pid, "tid": tid, "ts": start, "dur": duration}
    return {"ph": "X", "cat": category, "name": name} | place


def step(number, start, duration):
    return span(f"ProfilerStep#{number}", start, duration, "user_annotation")


def write(path, events, rank=0):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events}))
    return path


def write_job():
    """Rank 2 of four works 40 ms longer than the others, and step 13 is the slowest."""
    for rank in range(4):
        events, start = [], 0
        for number, length in enumerate([100_000, 100_000, 100_000, 150_000, 100_000], 10):
            work = 80_000 if rank == 2 else 40_000
            events += [
                step(number, start, length),
                span("checkpoint" if number == 13 else "forward", start, work),
                span("gloo:all_reduce", start + work, length - work, "user_annotation"),
            ]
            start += length
        write(f"job/{rank}.json", events, rank)
    return "job"


def test_a_slow_rank_shows_in_every_part(show):
    page = show(write_job())
    assert page.texts("#figures dd") == ["100 ms", "150 ms", "5", "4"]
    assert "wait for rank 2" in page.texts("#findings li")[0]
    assert page.tip_at("#steps canvas", 0.72, 100) == "step 13\n150 ms"
    assert page.tip_at("#heat canvas", 0.2, 70) == "rank 2, step 10\n80.0 ms"
    assert page.tip_at("#heat canvas", 0.2, 40) == "rank 1, step 10\n40.0 ms"
    assert page.texts("#breakdown .bar")[2] == "rank 272.7%27.3%"
    assert page.tip_at(TIMELINE, 0.7, NESTED) == "forward\n80.0 ms"
    page.click("#timeline button", "Slowest: step 13, rank 2")
    assert page.tip_at(TIMELINE, 0.1, NESTED) == "checkpoint\n80.0 ms"
    assert os.getcwd() not in Path("page.html").read_text()


def test_phases_and_the_flame_graph_show_the_line(show):
    main, library = "main (/private/train.py:9)", "/env/lib/python3.12/json"
    logging = [main, "<b>log</b> (/private/train.py:4)", f"dumps ({library}/__init__.py:2)"]
    events = [step(0, 0, 100_000), span("aten::mm", 0, 25_000)]
    samples = sampled([main], 0, 25_000, tid=1)
    samples += sampled([*logging, f"encode ({library}/encoder.py:3)"], 25_000, 75_000, tid=1)
    page = show(write("t.json", events + [event | {"pid": 1} for event in samples]))
    assert page.texts("#breakdown .legend li") == ["forward 25.0%", "python 75.0%"]
    assert page.texts("#breakdown .bar > div > div") == ["25.0%", "75.0%"]
    assert page.texts(".flame button")[1:] == [
        "main (train.py:9)",
        "<b>log</b> (train.py:4)",
        "dumps (json/__init__.py)",
    ]
    on_the_right = ".flame", 0.9, 50
    assert page.tip_at(".flame", 0.5, 50).endswith("75.0 ms, 75.0% of this thread's time")
    assert "log" not in page.tip_at(*on_the_right) or page.value("tip.hidden")
    page.click(".flame button", "<b>log")
    assert page.tip_at(*on_the_right).startswith("<b>log</b> (train.py:4)\n")
    page.click("#flame button", "All frames")
    assert page.texts(".flame button")[-1] == "encode (json/encoder.py:3)"
    assert "/private" not in Path("page.html").read_text()


def test_the_job_and_its_devices_are_described(show):
    job = {"command": "python '<b>'", "versions": {"sidetrace": "0.2.0"}, "cpus": 8}
    devices = [{"id": at, "name": "NVIDIA A100", "totalGlobalMem": 80 * 2**30} for at in (0, 1)]
    trace = {"job": job | {"cpu_model": "EPYC"}, "deviceProperties": devices}
    Path("t.json").write_text(json.dumps(trace | {"traceEvents": [span("mm", 0, 5)]}))
    assert show("t.json").texts("#job dd") == [
        "python '<b>'",
        "sidetrace 0.2.0",
        "8 \u00d7 EPYC",
        "2 \u00d7 NVIDIA A100, 80 GiB",
    ]


def test_the_timeline_zooms_and_pans(show):
    parts = [span(f"part {at}", 100 * at, 100) for at in range(8)]
    page = show(write("t.json", [step(0, 0, 800), *parts]))
    assert page.tip_at(TIMELINE, 0.05, OUTERMOST) == "ProfilerStep#0\n800 µs"
    page.click("#timeline button", "Zoom in")
    assert page.tip_at(TIMELINE, 0.05, NESTED) == "part 2\n100 µs"
    box = page.value(f"document.querySelector({TIMELINE!r}).getBoundingClientRect().toJSON()")
    for kind, across in [("mousePressed", 0.8), ("mouseMoved", 0.55), ("mouseReleased", 0.55)]:
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + NESTED}
        page.call("Input.dispatchMouseEvent", type=kind, button="left", **place)
    assert page.tip_at(TIMELINE, 0.05, NESTED) == "part 3\n100 µs"
    page.click("#timeline button", "Fit")
    assert page.tip_at(TIMELINE, 0.05, NESTED) == "part 0\n100 µs"


def test_tables_sort_and_filter(show):
    events = [span("outer", 0, 1000), span("mm", 0, 900), span("add", 900, 9), span("add", 910, 9)]
    events += [span("gemm", 0, 300, "kernel", 0, 7), span("ncclKernel", 900, 100, "kernel", 0, 7)]
    page = show(write("t.json", events))
    names = "#operators td:first-child"
    assert page.texts(names) == ["mm", "outer", "add"]
    for column, first in [("Total", "outer"), ("Total", "add"), ("Calls", "add"), ("Self", "mm")]:
        page.click("#operators th button", column)
        assert page.texts(names)[0] == first
    page.value(
        "Object.assign(document.querySelector('#operators input'), {value: 'OUT'}).oninput()"
    )
    assert page.texts(names) == ["outer"]
    assert page.texts("#kernels td")[:4] == ["gemm", "300 µs", "75.0%", "compute"]
    assert page.texts("#breakdown .bar > div > div") == ["30.0%", "10.0%", "", "60.0%"]


def test_names_stay_text(show):
    names = ["</script><script>window.ran = 1</script>", "<!--<script>", "<b>x</b>", "{{script}}"]
    events = [span(name, 100 * at, 99 - at) for at, name in enumerate(names)]
    page = show(write("<b>t.json", events))
    assert page.texts("#operators td:first-child") == names
    assert page.tip_at(TIMELINE, 0.6, OUTERMOST).startswith("<b>x</b>\n")
    assert page.texts("#subject")[0].startswith("<b>t.json")
    assert page.value("[window.ran ?? 0, document.querySelectorAll('b').length]") == [0, 0]


def test_the_outcome_of_each_capture_is_told(show):
    journal = jobs.ROOT / "tests/journals/v1.sidetrace"
    assert show(journal).texts("#figures dd")[-1] == "complete"
    Path("cut.sidetrace").write_bytes(journal.read_bytes()[:-30])
    Path("cut.json").write_text(json.dumps([span("mm", 0, 5)] * 3)[:-20])
    page = show("cut.sidetrace", "cut.json", "missing.json", status=1)
    outcomes = page.texts("#outcome td:nth-last-child(4)")
    assert sorted(outcome.split()[0] for outcome in outcomes) == ["damaged", "truncated"]
    assert page.texts("#outcome .note") == ["1 file could not be read."]


def test_a_trace_with_nothing_in_it_has_a_page(show):
    assert show(write("t.json", [])).texts("#findings p") == ["Nothing stands out."]


def test_a_pipe_gives_all_but_the_timeline(show):
    page = show("/dev/stdin", input=json.dumps([span("mm", 0, 5)]))
    assert page.texts("#operators td:first-child") == ["mm"]
    assert page.texts("#timeline .note") == ["A timeline needs a file, not a pipe."]


def test_a_crowded_step_keeps_its_longest_spans(show):
    events = [span(f"{at} " + "<" * 50, 2 * at, 1, tid=2 + at % 900) for at in range(130_000)]
    page = show(write("t.json", [*events, step(0, 0, 260_000), span("long", 0, 200_000)]))
    assert page.tip_at(TIMELINE, 0.5, NESTED) == "long\n200 ms"
    assert "did not fit" in page.texts("#timeline .note")[0]
    assert "of 130,001" in page.texts("#operators .note")[1]


def test_many_ranks_and_steps_keep_the_slowest(show):
    for rank in range(40):
        lengths = [9000 if (rank, at) == (33, 1234) else 1000 for at in range(2000)]
        write(f"job/{rank}.json", [step(at, at * 9000, us) for at, us in enumerate(lengths)], rank)
    page = show("job")
    assert page.texts("#figures dd") == ["1.00 ms", "9.00 ms", "2,000", "40"]
    assert page.value("report.traces[33].steps.find(step => step[1] > 1e6)")[0] == 1234
    assert "Slowest: step 1234, rank 33, 9.00 ms" in page.texts("#timeline button")


def test_only_a_page_is_ever_replaced():
    trace = write("t.json", [span("mm", 0, 5)])
    assert ".html" in jobs.cli("report", "-o", trace, trace, status=2).stderr
    Path("page.html").write_text("older")
    assert "missing.json" in jobs.cli("report", "missing.json", "-o", "page.html", status=1).stderr
    assert Path("page.html").read_text() == "older"


def test_the_timeline_shows_the_true_step_and_its_critical_path(show):
    def body(job):
        job.op("aten::mm", 30_000, "void ns::gemm<c10::Half>(int)", host=10_000)

    page = show(repeated(body, steps=1).write())
    assert page.texts("#figures dd")[:2] == ["40.0 ms", "10.0 ms"]
    assert "ns::gemm<Half>" in page.texts("#kernels td")
    bars = page.value(
        f"""(() => {{
          const canvas = document.querySelector("{TIMELINE}");
          const {{ width, height }} = canvas;
          const {{ data }} = canvas.getContext("2d").getImageData(0, 0, width, height);
          const isRed = (pixel) => data[4 * pixel] === 224 && data[4 * pixel + 1] === 38;
          const heights = (x) =>
            [...Array(height).keys()].filter((y) => isRed(y * width + Math.floor(x * width)));
          return [heights(0.2), heights(0.8)];
        }})()"""
    )
    on_host, on_gpu = bars
    assert len(on_host) == len(on_gpu) == 3
    assert on_host[0] < OUTERMOST < NESTED < on_gpu[0]


def test_memory_is_stacked_by_owner_with_its_peak(show):
    def change(time, address, size, line):
        args = {"Addr": address, "Bytes": size, "Total Allocated": size, "Phase": "other"}
        args["Place"] = f"<b>f</b> (train.py:{line})"
        return {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": time, "args": args}

    events = [step(1, 0, 500), step(2, 500, 500), change(0, 1, 10**6, 3)]
    events += [change(600, 2, 3 * 10**6, 4), change(700, 2, -3 * 10**6, 4)]
    events += [change(1000, 3, 8, 5)]
    Path("t.json").write_text(json.dumps({"traceEvents": events}))
    page = show("t.json")
    assert page.texts("#memory li")[:2] == [
        "temporaries, train.py:4 in <b>f</b>: 3 MB",
        "kept, train.py:3 in <b>f</b>: 1 MB",
    ]
    assert page.value("document.querySelector('#memory canvas').ariaLabel").endswith(
        "peak 4 MB in step 2"
    )
    tips = [page.tip_at("#memory canvas", across, 100).split("\n")[0] for across in (0.3, 0.67)]
    assert tips == ["1 MB", "4 MB"]
