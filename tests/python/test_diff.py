"""`sidetrace diff`, on traces whose differences are known."""

import json
from pathlib import Path

import pytest

import jobs


def span(name, start, duration, category="cpu_op", pid=1):
    place = {"pid": pid, "tid": 1, "ts": start, "dur": duration}
    return {"ph": "X", "cat": category, "name": name} | place


def write(path, steps, step_us, operators, kernels=(), rank=0, marks_steps=True):
    """Each step runs the operators in turn, and the kernels; both map names to microseconds."""
    events = []
    for step in range(steps):
        if marks_steps:
            events.append(span(f"ProfilerStep#{step}", step * step_us, step_us, "user_annotation"))
        for work, category, pid in ((operators, "cpu_op", 1), (dict(kernels), "kernel", 0)):
            start = step * step_us
            for name, duration in work.items():
                events.append(span(name, start, duration, category, pid))
                start += duration
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events}))
    return path


@pytest.fixture
def pair():
    """The second has more steps, each 10% longer."""
    return (
        write("a.json", 3, 1000, {"mm": 100, "add": 300, "old": 20, "steady": 5}, {"gemm": 40}),
        write("b.json", 5, 1100, {"mm": 400, "add": 100, "fresh": 50, "steady": 5}, {"gemm": 140}),
    )


def changes_of(diff):
    return [(c["name"], c["status"], round(c["change_seconds"] * 1e6)) for c in diff["changes"]]


def test_changes_are_per_step_and_largest_first(pair):
    [diff] = jobs.cli_json("diff", *pair)
    assert (diff["per"], diff["before_steps"], diff["after_steps"]) == ("step", 3, 5)
    assert (diff["before_seconds"], diff["after_seconds"]) == (0.001, 0.0011)
    assert diff["change_share"] == pytest.approx(0.1)
    assert changes_of(diff) == [
        ("mm", "slower", 300),
        ("add", "faster", -200),
        ("gemm", "slower", 100),
        ("fresh", "new", 50),
        ("old", "gone", -20),
    ]
    assert (diff["changes"][3]["before_calls"], diff["changes"][3]["after_calls"]) == (0, 1)


def test_the_table_says_what_it_leaves_out(pair):
    lines = jobs.cli("diff", *pair, "--top", 3).stdout.splitlines()
    assert lines[0] == "Median step: 1.00 ms -> 1.10 ms (+100 us, +10.0%)"
    assert " ".join(lines[-4].split()) == "+300 us +300% 100 us 400 us 1 host mm"
    assert lines[-2].split()[-2:] == ["GPU", "gemm"]
    assert lines[-1].startswith("and 2 smaller (1 new, 1 gone)")
    assert "No operator or kernel changed" in jobs.cli("diff", pair[0], pair[0]).stdout


def test_fail_over_fails_only_beyond_its_limit(pair):
    failed = jobs.cli("diff", *pair, "--fail-over", "9.9%", "--json", status=1)
    assert "10.00% slower, which is over 9.9%" in failed.stderr
    assert json.loads(failed.stdout)["changes"]
    jobs.cli("diff", *pair, "--fail-over", "10%")
    jobs.cli("diff", *reversed(pair), "--fail-over", "0%")
    for limit in ("0.05", "%", "-5%", "nan%"):
        assert "not a percentage" in jobs.cli("diff", *pair, "--fail-over", limit, status=2).stderr


def test_a_directory_is_the_mean_of_its_ranks():
    write("before/0.json", 2, 1000, {"mm": 100})
    for rank, duration in enumerate([100, 100, 400]):
        write(f"after/{rank}.json", 2, 1000, {"mm": duration}, rank=rank)
    assert changes_of(*jobs.cli_json("diff", "before", "after")) == [("mm", "slower", 100)]
    Path("after/3.json").write_text("not a trace")
    refusal = jobs.cli("diff", "before", "after", status=1)
    assert "3.json" in refusal.stderr
    assert refusal.stdout == ""


def test_traces_without_steps_are_compared_whole(pair):
    before = write("c.json", 1, 1000, {"mm": 100}, marks_steps=False)
    after = write("d.json", 1, 1000, {"mm": 150}, marks_steps=False)
    [diff] = jobs.cli_json("diff", before, after, "--fail-over", "40%", status=1)
    assert (diff["per"], diff["change_share"]) == ("trace", 0.5)
    assert "c.json has no whole step" in jobs.cli("diff", pair[0], before, status=1).stderr
    empty = write("empty.json", 0, 0, {})
    assert "empty.json has no steps" in jobs.cli("diff", before, empty, status=1).stderr


def test_a_journal_equals_its_json():
    journal = jobs.ROOT / "tests/journals/v1-gpu.sidetrace"
    jobs.cli("convert", journal, "-o", "t.json")
    [diff] = jobs.cli_json("diff", journal, "t.json")
    assert diff["before_seconds"] > 0
    assert (diff["change_seconds"], diff["changes"]) == (0, [])


def test_names_stay_text_and_damage_is_named(pair):
    odd = Path(write("odd.json", 3, 1000, {"\x1b[2Jwipe": 900}))
    odd.write_text(odd.read_text()[:-20])
    result = jobs.cli("diff", pair[0], odd)
    assert "\\x1b[2Jwipe" in result.stdout
    assert "odd.json: " in result.stderr


def test_a_change_that_the_median_hides_is_a_warning_and_can_fail():
    for path, slow in (("a.json", 1000), ("b.json", 4000)):
        steps = [span(f"ProfilerStep#{n}", 5000 * n, 1000 if n % 5 else slow) for n in range(10)]
        Path(path).write_text(json.dumps(steps))
    command = ["diff", "a.json", "b.json", "--fail-over", "5%"]
    text = jobs.cli(*command).stdout
    assert "the mean moved although the median did not: 1.00 ms -> 1.60 ms" in text
    assert "the 90th percentile moved" in text
    assert "mean step is 60.00%" in jobs.cli(*command, "--fail-on", "median,mean", status=1).stderr
    assert "300.00% slower" in jobs.cli(*command, "--fail-on", "p90", status=1).stderr
    assert "--fail-on" in jobs.cli(*command, "--fail-on", "mean,", status=2).stderr
    assert jobs.cli_json(*command)[0]["mean"]["hidden_by_median"]
    assert "Warning" not in jobs.cli("diff", "b.json", "b.json").stdout
