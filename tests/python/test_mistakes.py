"""Common mistakes in a training script: in a real job, and at their limits in made traces."""

import gzip
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from jobs import PIPES, ROOT, SIDETRACE, cli, cli_json, status_of, wait_until
from made_traces import sampled, span, write
from test_findings import OF_THE_MACHINE, findings_of, line_of, marked
from test_views import FORWARD, LIBRARY, MAIN, MS, steps_of

JOB = ROOT / "tests/python/gpt2_job.py"
MISTAKES = ["none", "anomaly", "mask", "statistics", "growing_tensor", "evaluation", "short_epochs"]
PARTIAL = 3


def capture(trace):
    """Nothing if a busy machine kept the sampler, or a new worker's, from running for a while."""
    trace.unlink(missing_ok=True)
    result = cli("capture", "-o", trace, status=None)
    assert result.returncode in (0, PARTIAL), result.stderr
    spans = json.loads(trace.read_text())["traceEvents"]
    periods = [
        each["dur"] / each["args"]["samples"] for each in spans if "samples" in each.get("args", {})
    ]
    step = statistics.mean(each["seconds"] for each in cli_json("summary", trace)[0]["steps"])
    is_punctual = periods and max(periods) < step * 1000 * MS / 3
    return result.returncode == 0 and is_punctual and (result.stdout, trace)


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """For each mistake, what a plain capture printed and its trace."""
    directory = tmp_path_factory.mktemp("mistakes")
    results = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIDETRACE_DIR", str(tmp_path_factory.mktemp("d")))
        patch.delenv("SIDETRACE_PARENT", raising=False)
        command = [SIDETRACE, "run", "--", sys.executable, JOB, *MISTAKES]
        options = PIPES | {"stdin": subprocess.PIPE, "stderr": None}
        with subprocess.Popen(command, cwd=directory, **options) as job:  # it ends with its input
            for name in MISTAKES:
                assert job.stdout.readline() == f"{name}\n"
                results[name] = wait_until(lambda name=name: capture(directory / f"{name}.json"))
                print(file=job.stdin, flush=True)
    return results


def own_findings(trace):
    return [each for each in findings_of(trace) if each["kind"] not in OF_THE_MACHINE]


def test_the_healthy_script_has_no_finding(captures):
    assert own_findings(captures["none"][1]) == []


@pytest.mark.parametrize(
    ("mistake", "kind", "advice"),
    [
        ("mask", "tensor_creation", "create them once"),
        ("statistics", "outside_model", "Do that less often"),
        ("growing_tensor", "outside_model", "join them once"),
        ("evaluation", "evaluation", "in train. Evaluate less often"),
        ("short_epochs", "slow_step", "persistent_workers=True"),
    ],
)
def test_a_plain_capture_names_the_line_and_the_remedy(captures, mistake, kind, advice):
    printed, trace = captures[mistake]
    finding = next(each for each in findings_of(trace) if each["kind"] == kind)
    assert line_of(finding) == marked(JOB, mistake), printed
    assert advice in finding["text"]
    assert advice in " ".join(printed.split())


def test_anomaly_detection_is_named(captures):
    printed, trace = captures["anomaly"]
    assert own_findings(trace)[0]["kind"] == "anomaly_detection", printed
    assert "set_detect_anomaly(True)" in printed


def slow_until_captured():
    """It waits in step 24, or the slow steps would soon be fewer than one in ten."""
    import os
    import time

    import sidetrace

    for number in range(10**6):
        time.sleep(0.6 if number < 24 and number % 6 == 3 else 0.02)
        sidetrace.step()
        while number == 23 and not os.path.exists("asked"):
            time.sleep(0.01)


def test_a_capture_says_that_it_missed_the_slow_steps(launch, spawn):
    job = launch(slow_until_captured)
    wait_until(lambda: status_of(job)["step"] == 24)
    command = spawn(SIDETRACE, "capture")
    wait_until(lambda: status_of(job)["stage"] != "idle")
    Path("asked").touch()
    assert re.search(r"^(One in ten|These few) .* --steps 20\.$", command.communicate()[0], re.M)


def test_a_trace_with_hardly_any_samples_says_so():
    events = steps_of(lambda start, _: [span("aten::mm", start, 100 * MS)])
    state, *frames = sampled(FORWARD, 0, 400 * MS)
    for count, is_said in (1, True), (400, False):
        write("t.json", [*events, state | {"args": {"samples": count}}, *frames])
        assert ("too few samples" in cli("summary", "t.json").stdout) == is_said


OWN_LINE = [MAIN, "helper (/proj/train.py:4)"]
NEXT_BATCH = "enumerate(DataLoader)#_Iter.__next__"


def made_job(name, stack, has_gradient=False, has_optimizer=True, backward=(), **members):
    """In steps of 100 ms: 40 in that operator, then 20 forward, 30 backward and 10 to update."""

    def node(start, sequence):
        args = {"Sequence number": sequence, "Fwd thread id": 1}
        return span("autograd::engine::evaluate_function: Backward0", start, 15 * MS, **args)

    def step(start, number):
        first, second = 2 * number, 2 * number + 1
        update = "Optimizer.step#SGD.step" if has_optimizer else "update"
        return [
            span(name, start, 40 * MS, **{"Sequence number": first if has_gradient else second}),
            *sampled(stack, start, 40 * MS),
            span("aten::mm", start + 40 * MS, 20 * MS, **{"Sequence number": second}),
            *sampled(FORWARD, start + 40 * MS, 20 * MS),
            node(start + 60 * MS, second),
            *(span(each, start + 60 * MS, 10 * MS) for each in backward),
            node(start + 75 * MS, first if has_gradient else second),
            *sampled([MAIN, f"backward ({LIBRARY}/torch/_tensor.py:1)"], start + 60 * MS, 30 * MS),
            span(update, start + 90 * MS, 10 * MS, "user_annotation"),
        ]

    write("t.json", steps_of(step), **members)
    return {each["kind"]: round(each["share"], 2) for each in findings_of("t.json")}


def phases():
    (summary,) = cli_json("summary", "t.json", "--by", "phase")
    each_step = {row["name"]: round(250 * row["seconds"]) for row in summary["rows"]}
    return {name: milliseconds for name, milliseconds in each_step.items() if milliseconds}


def test_operators_before_the_model_are_not_its_forward_pass():
    assert made_job("aten::sort", OWN_LINE) == {"outside_model": 0.4}
    assert phases() == {"other": 40, "forward": 20, "backward": 30, "optimizer": 10}


@pytest.mark.parametrize(
    ("stack", "options"),
    [
        (OWN_LINE, {"has_gradient": True}),
        (FORWARD, {}),
        (OWN_LINE, {"has_optimizer": False}),
        (OWN_LINE, {"deviceProperties": [{"id": 0, "name": "GPU", "totalGlobalMem": 1 << 30}]}),
    ],
    ids=["a model of functions", "a frozen module", "an update by hand", "a GPU's host"],
)
def test_what_may_be_training_is_not_outside_the_model(stack, options):
    assert made_job("aten::mm", stack, **options) == {}


def test_only_a_forward_pass_creates_tensors_needlessly():
    assert made_job("aten::zeros", FORWARD) == {"tensor_creation": 0.4}
    assert made_job("aten::mm", FORWARD, backward=["aten::zeros"]) == {}


TRAINED = "forward (/proj/model.py:30)"
CALL = f"_call_impl ({LIBRARY}/torch/nn/modules/module.py:1)"


def evaluating_job(fetches_at, module=TRAINED, is_last=False, lines=(50,)):
    """In steps of 100 ms: 36 in a module without a gradient, and 64 to train."""

    def training(start, number):
        node = {"Sequence number": number, "Fwd thread id": 1}
        return [
            span(NEXT_BATCH, start, 1, "user_annotation"),
            span("aten::mm", start + 2, 20 * MS - 2, **{"Sequence number": number}),
            *sampled([MAIN, CALL, TRAINED], start, 20 * MS),
            span("autograd::engine::evaluate_function: B", start + 20 * MS, 43 * MS, **node),
            span("Optimizer.step#SGD.step", start + 63 * MS, MS, "user_annotation"),
        ]

    def passes(start):
        each = 36 * MS // len(lines)
        yield span("aten::mm", start + 2, 36 * MS - 4)
        yield from (span(NEXT_BATCH, start + at * MS, 1, "user_annotation") for at in fetches_at)
        for at, line in enumerate(lines):
            stack = [MAIN, f"validate (/proj/train.py:{line})", CALL, module]
            yield from sampled(stack, start + at * each, each)

    def step(start, number):
        if is_last:
            return [*training(start, number), *passes(start + 64 * MS)]
        return [*passes(start), *training(start + 36 * MS, number)]

    return findings_of(write("t.json", steps_of(step)))


@pytest.mark.parametrize("options", [{}, {"is_last": True}, {"lines": (50, 51, 52)}], ids=str)
def test_evaluation_is_named_at_its_call_of_the_model(options):
    (finding,) = evaluating_job([0, 12, 24, 35.9], **options)
    assert (finding["kind"], round(finding["share"], 2)) == ("evaluation", 0.36)
    assert finding["place"]["function"] == "validate"


@pytest.mark.parametrize(
    ("fetches_at", "module"),
    [([], TRAINED), ([0, 35.9], TRAINED), ([0, 12, 24, 35.9], "forward (/proj/encoder.py:3)")],
    ids=["a teacher", "a teacher beside two more loaders", "a frozen encoder over four batches"],
)
def test_what_training_uses_is_no_evaluation(fetches_at, module):
    assert evaluating_job(fetches_at, module) == []


@pytest.mark.parametrize(
    ("operators", "findings"),
    [
        ([("ones", 0, 4), ("tril", 5, 35)], {"tensor_creation": 0.39}),
        ([("mm", 0, 4), ("tril", 5, 35)], {}),
        ([("one_hot", 0, 40), ("zeros", 1, 38)], {}),
    ],
    ids=["a mask", "an activation's triangle", "inside another operator"],
)
def test_only_a_tensor_that_could_be_kept_is_created_needlessly(operators, findings):
    def step(start, _):
        return [
            *(span(f"aten::{name}", start + at * MS, ms * MS) for name, at, ms in operators),
            span("aten::mm", start + 41 * MS, 58 * MS),
            *sampled(FORWARD, start, 100 * MS),
        ]

    found = findings_of(write("t.json", steps_of(step)))
    assert {each["kind"]: round(each["share"], 2) for each in found} == findings


def test_a_module_may_concatenate():
    assert made_job("aten::cat", FORWARD) == {}


def test_checks_for_nan_count_only_under_anomaly_detection():
    saving = [*FORWARD, f"format_stack ({LIBRARY}/torch/fx/traceback.py:1)"]
    assert made_job("aten::mm", saving, backward=["aten::isnan"]) == {"anomaly_detection": 0.5}
    assert made_job("aten::mm", FORWARD, backward=["aten::isnan"]) == {}


@pytest.mark.parametrize(
    "frame", ["__next__ ({}/torch/utils/data/dataloader.py:1)", "step ({}/torch/optim/sgd.py:1)"]
)
def test_a_late_sample_does_not_outweigh_the_spans(frame):
    made_job("aten::mm", [MAIN, frame.format(LIBRARY)], has_gradient=True)
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    write("t.json", [*events, span(NEXT_BATCH, 0, 1, "user_annotation")])
    assert findings_of("t.json") == []
    assert phases() == {"forward": 60, "backward": 30, "optimizer": 10}


@pytest.mark.parametrize(
    ("call", "advice"), [("PjitFunction", "in one jax.jit"), ("StepMarker", "between two syncs")]
)
def test_advice_on_launches_fits_the_framework(call, advice):
    text = gzip.decompress((ROOT / "tests/gpu/traces/jax.json.gz").read_bytes()).decode()
    Path("t.json").write_text(text.replace("PjitFunction", call))
    (finding,) = [each for each in findings_of("t.json") if each["kind"] == "launch_bound"]
    assert advice in finding["text"]
    assert "torch.compile" not in finding["text"]
