"""Bad requests, and where traces go."""

import os
import re
import socket
from pathlib import Path

import pytest

import sidetrace
from jobs import cli, result_of
from traces import load, verdict

MALFORMED = [
    ("steps", -1, "must not be negative"),
    ("steps", 0, "at least 1"),
    ("steps", 1.5, "not a whole number"),
    ("steps", 10**30, "out of range"),
    ("start_step", -1, "must not be negative"),
    ("duration", "5 parsecs", "not a time"),
    ("duration", float("nan"), "not a time"),
    ("duration", "1,5s", "not a time"),
    ("delay", "-2s", "must not be negative"),
    ("start_at", "2027-02-30T10:00", "not a time"),
    ("buffer_size", "64XB", "not a size"),
    ("buffer_size", 10, "at least 4096"),
    ("activities", "cpu,kernal", "unknown activity 'kernal'"),
    ("activities", "", "empty"),
    ("output", "", "empty"),
]


@pytest.mark.parametrize(("field", "value", "cause"), MALFORMED)
def test_a_malformed_field_is_named_with_the_cause(field, value, cause):
    expected = f"{field}: .*{re.escape(cause)}"
    with pytest.raises(ValueError, match=expected):
        sidetrace.capture(**{field: value})
    assert re.search(
        expected, cli("capture", "--" + field.replace("_", "-"), value, status=2).stderr
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"stepz": 3}, "stepz: no such field"),
        ({"steps": True}, "steps: 'true' is not a whole number"),
        ({"shapes": "yes"}, "shapes: .yes. is not true or false"),
        ({"output": 3}, "output: expected a path"),
        ({"output": "a\0.json"}, "output: the value holds a NUL"),
        ({"start_step": 5, "delay": 1}, "start_step: cannot be combined with delay"),
    ],
)
def test_other_mistakes_raise(fields, expected):
    with pytest.raises(ValueError, match=expected):
        sidetrace.capture(**fields)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("file/t.json", "Not a directory"),
        ("file", "Not a directory"),
        ("directory.json", "Is a directory"),
        ("n" * 300 + ".json", "File name too long"),
        ("/proc/t.json", "No such file"),
    ],
)
def test_an_unwritable_output_is_refused(output, cause):
    Path("file").touch()
    Path("directory.json").mkdir()
    report = sidetrace.capture(delay="1h", output=output).wait()
    assert verdict(report) == ("rejected", "pending", "invalid")
    assert re.match(f"output: .*{cause}", report.message)
    with pytest.raises(ValueError, match=cause), sidetrace.record(output=output):
        pytest.fail("the block ran")


def written(**fields):
    with sidetrace.record(**fields) as capture:
        sidetrace.instant("mark")
    return Path(capture.wait().output)


@pytest.mark.parametrize("directory", [None, "made/on/demand", "logs.v2/"])
def test_a_directory_gets_a_file_named_by_host_rank_and_time(directory, tmp_path):
    path = written(output=directory)
    assert list((tmp_path / (directory or "")).iterdir()) == [path]
    assert re.fullmatch(rf"{socket.gethostname()}\.rank0\.\d{{19}}\.pt\.trace\.json\.gz", path.name)
    assert load(path).names() == ["mark"]


def test_a_finished_file_replaces_an_older_one_only_at_the_end(tmp_path):
    Path("t.json").write_text("older")
    with sidetrace.record(output=Path("t.json")) as capture:
        os.chdir("/")
        assert sorted(os.listdir(tmp_path)) == ["t.json", "t.json.partial.sidetrace"]
        assert (tmp_path / "t.json").read_text() == "older"
    assert load(capture.wait().output).report["output"] == str(tmp_path / "t.json")
    assert os.listdir(tmp_path) == ["t.json"]


def test_a_path_may_hold_any_bytes(tmp_path):
    name = os.fsdecode(b'a "b" \xff\n\xc3\xa9.json')
    assert written(output=name) == tmp_path / name
    assert load(name).names() == ["mark"]


def test_two_live_captures_never_share_a_path(tmp_path):
    def job():
        import sidetrace

        with sidetrace.record(output="t.json") as capture:
            sidetrace.instant("second")
        return capture.wait()

    with sidetrace.record(output="t.json") as capture:
        sidetrace.instant("first")
        other = result_of(job)
    assert other["output"] == str(tmp_path / f"t.{other['pid']}.json")
    assert (load(capture.wait().output).names(), load(other["output"]).names()) == (
        ["first"],
        ["second"],
    )


def test_the_journal_of_a_killed_job_is_not_overwritten():
    Path("t.json.partial.sidetrace").write_text("all that is left")
    assert written(output="t.json").name == "t.json"
    assert Path("t.json.partial.sidetrace").read_text() == "all that is left"
