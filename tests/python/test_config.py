"""Kineto's configuration text, from the command and from Python."""

import json
from pathlib import Path

import pytest

import sidetrace
from jobs import cli, cli_json, run, script, status_of, wait_until
from traces import load

TEXT = """\ufeff# Three steps\r
 activities_iterations = 3\r
PROFILE_START_ITERATION=1\r
PROFILE_START_ITERATION_ROUNDUP=10\r
ACTIVITIES_LOG_FILE=steps.json\r
CUPTI_PER_THREAD_BUFFER_ENABLED=true\r
"""


def test_the_command_reads_a_file_and_names_what_has_no_effect(job):
    Path("k.conf").write_bytes(TEXT.encode())
    wait_until(lambda: status_of(job)["step"] > 1)
    result = cli("capture", "--config", "k.conf")
    assert result.stderr == "sidetrace: k.conf: no effect here: CUPTI_PER_THREAD_BUFFER_ENABLED\n"
    steps = load("steps.json").steps()
    assert (len(steps), steps[0] % 10) == (3, 0)


def test_keys_of_kinetos_other_profilers_have_no_effect(job):
    keys = {"CUPTI_PROFILER_METRICS": "kineto__tensor_core_insts", "ENABLE_SIGUSR2": "yes"}
    keys |= {"REQUEST_TIMESTAMP": 1798761600000, "EVENTS": "inst_executed", "METRICS": "ipc"}
    text = "".join(f"{key}={value}\n" for key, value in keys.items()) + "ACTIVITIES_ITERATIONS=2"
    result = cli("capture", "--config", "-", "-o", "t.json", input=text)
    assert f"no effect here: {', '.join(keys)}\n" in result.stderr
    assert len(load("t.json").steps()) == 2


def test_flags_override_the_file_in_any_order_and_also_with_zero(job):
    text = (
        "ACTIVITIES_DURATION_MSECS=1\nACTIVITIES_WARMUP_PERIOD_SECS=1\nACTIVITIES_LOG_FILE=a.json"
    )
    flags = "--steps", 20, "--warmup", 0, "--config", "-", "-o", "b.json"
    (report,) = cli_json("capture", *flags, input=text)
    assert [stage["name"] for stage in report["stages"]] == ["pending", "collect", "write"]
    assert len(load("b.json").steps()) == 20


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"\nACTIVITY_TYPE=kernel", "k.conf: line 2: unknown key 'ACTIVITY_TYPE'; did you mean"),
        (TEXT.encode("utf-16"), "k.conf: line 1: the text holds a NUL; if it is UTF-16"),
        (b"#" * (2**20 + 1), "k.conf: it is larger than 1 MiB"),
        (None, "k.conf: cannot read it: No such file"),
    ],
    ids=["mistyped", "utf-16", "large", "missing"],
)
def test_a_bad_file_is_bad_usage(contents, cause):
    if contents:
        Path("k.conf").write_bytes(contents)
    assert cause in cli("capture", "--config", "k.conf", status=2).stderr


def test_python_takes_text_or_a_path():
    def job(text):
        from pathlib import Path

        import sidetrace

        def steps_of(**request):
            capture = sidetrace.capture(**request)
            capture.wait_for("ready")
            for _ in range(25):
                sidetrace.step()
            report = capture.wait()
            return report.first_step, report.last_step, Path(report.output).name

        Path("k.conf").write_bytes(text.encode())
        return steps_of(config=text), steps_of(config=Path("k.conf"), steps=1, output="b.json")

    result = run(script(job, TEXT))
    assert json.loads(result.stdout) == [[1, 3, "steps.json"], [30, 30, "b.json"]]
    assert "config: no effect here: CUPTI_PER_THREAD_BUFFER_ENABLED" in result.stderr


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("\n\nPROFILE_WITH_FLOPS=maybe", "line 3: PROFILE_WITH_FLOPS: 'maybe'"),
        ("k.conf", "give a file as a Path"),
        (3, "expected Kineto's text"),
    ],
)
def test_python_raises_for_a_bad_text(config, cause):
    with pytest.raises(ValueError, match=f"^config: .*{cause}"):
        sidetrace.capture(config=config)
