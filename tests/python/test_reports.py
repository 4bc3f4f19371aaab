"""Limits, stage reports, callbacks and log lines."""

import os
import threading

import pytest

import sidetrace
from jobs import cli, run, script
from traces import load, statuses, verdict


@pytest.fixture
def _callbacks():
    yield
    sidetrace.on_stage(None)
    sidetrace.on_log(None)


def flood_until_done(capture):
    while capture.report.outcome is None:
        for _ in range(5000):
            sidetrace.instant("flood", padding="x" * 200)
    return capture.report


def test_a_full_buffer_while_collecting_keeps_a_valid_trace():
    report = flood_until_done(sidetrace.capture(buffer_size="4KiB", output="t.json"))
    assert verdict(report) == ("truncated", "collect", "buffer_full")
    assert statuses(report) == {"pending": "ok", "collect": "error", "write": "ok"}
    assert "buffer_size" in report.message
    assert report.dropped > 0
    trace = load("t.json")
    assert len(trace.names()) == report.events > 0
    assert verdict(trace.report) == verdict(report)


def test_a_full_buffer_in_the_warmup_marks_the_warmup():
    report = flood_until_done(sidetrace.capture(buffer_size="4KiB", warmup="1h", output="t.json"))
    assert verdict(report) == ("truncated", "warmup", "buffer_full")
    assert statuses(report) == {"pending": "ok", "warmup": "error", "write": "ok"}
    assert load("t.json").names() == []


@pytest.mark.parametrize("max_size", [8192, 300_000])
def test_the_journal_stays_within_max_size(max_size):
    report = flood_until_done(
        sidetrace.capture(max_size=max_size, sample_rate="off", output="t.sidetrace")
    )
    assert verdict(report) == ("truncated", "collect", "max_size")
    assert statuses(report) == {"pending": "ok", "collect": "error", "write": "ok"}
    assert max_size - 4096 < os.path.getsize("t.sidetrace") <= max_size
    cli("convert", "t.sidetrace", "-o", "t.json")
    assert len(load("t.json").names()) == report.events > 0


def test_a_limit_found_after_the_window_closed_is_still_not_complete():
    with sidetrace.record(max_size="8KiB", output="t.json") as capture:
        for _ in range(100):
            sidetrace.instant("flood", padding="x" * 200)
    report = capture.wait()
    assert verdict(report) == ("truncated", "collect", "max_size")
    assert 0 < len(load("t.json").names()) == report.events < 100


@pytest.mark.usefixtures("_callbacks")
def test_callbacks_hear_of_every_stage_in_order_on_another_thread():
    heard, lines = [], []
    sidetrace.on_stage(lambda stage, report: heard.append((stage, report, threading.get_ident())))
    sidetrace.on_log(lambda level, line: lines.append((level, line)))
    capture = sidetrace.capture(steps=1, warmup_steps=1, output="t.json")
    for _ in range(3):
        sidetrace.step()
    report = capture.wait()
    stages, reports, threads = zip(*heard, strict=True)
    assert stages == ("pending", "warmup", "collect", "write", "done")
    assert [each.outcome for each in reports] == [None, None, None, None, "complete"]
    assert reports[-1] == report
    assert threading.get_ident() not in threads
    assert lines[-1] == ("info", f"capture {report.id[:8]} complete: {report.output}")

    sidetrace.capture(output="/proc/t.json").wait()
    assert [stage for stage, _, _ in heard[5:]] == ["pending", "done"]
    assert lines[-1][0] == "warning"
    assert "rejected (invalid)" in lines[-1][1]


@pytest.mark.usefixtures("_callbacks")
def test_a_callback_that_blocks_delays_no_capture():
    release = threading.Event()
    sidetrace.on_stage(lambda stage, report: release.wait())
    try:
        with sidetrace.record(output="t.json") as capture:
            sidetrace.instant("mark")
        assert capture.wait().outcome == "complete"
    finally:
        release.set()


@pytest.mark.parametrize(("habit", "lines"), [("waits", 0), ("keeps", 1), ("drops", 1)])
def test_a_bad_outcome_that_nobody_waits_for_is_logged_once(habit, lines):
    def job(habit):
        import sidetrace

        globals()["capture"] = capture = sidetrace.capture(output="/proc/t.json")
        if habit == "waits":
            capture.wait()
        if habit == "drops":
            del globals()["capture"]

    errors = run(script(job, habit)).stderr.splitlines()
    assert ["rejected (invalid)" in line for line in errors] == [True] * lines


def test_a_callback_that_raises_is_shown_and_harms_nothing():
    def job():
        import sidetrace

        sidetrace.on_stage(lambda stage, report: 1 / 0)
        return sidetrace.capture(duration="1ms", output="t.json").wait().outcome

    result = run(script(job))
    assert (result.stdout, result.stderr.count("ZeroDivisionError")) == ('"complete"\n', 4)
