"""Every field of every event equals torch.profiler's, over many kinds of program."""

import re
import sys
from pathlib import Path

import pytest

from jobs import needs_pytorch, run
from traces import Trace, end, load, start

JOB = Path(__file__).with_name("parity_job.py")
PROGRAMS = re.findall(r"def program_(\w+)", JOB.read_text())
MARKS = {"fast_ranges": needs_pytorch("2.9", "torch.profiler leaves out the keywords")}
# What is left out here is in the table of differences in docs/pytorch.md. Ids differ in any case.
LEFT_OUT = ("Record function id", "Ev Idx", "finished", "External id")
LEFT_OUT += ("Process Group Name", "Process Group Description")  # which only sidetrace has
INPUTS = ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")
CUSTOM_FUNCTIONS = ("Scale", "CheckpointFunction", "CompiledFunction", "Redistribute")


@pytest.fixture(scope="module")
def directory(tmp_path_factory, _addon):
    directory = tmp_path_factory.mktemp("parity")
    env = {"SIDETRACE_DIR": str(directory), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    run([sys.executable, JOB, *PROGRAMS], cwd=directory, env=env, timeout=280)
    return directory


NO_TENSORS = "", "Scalar", "ScalarList", "GenericList"


def without_scalars(args):
    kept = [at for at, kind in enumerate(args["Input type"]) if kind not in NO_TENSORS]
    return args | {key: [args[key][at] for at in kept] for key in INPUTS}


def described(trace, has_symbols):
    """Each span in order, with its depth. Sequence numbers count from the trace's first."""
    spans = trace.spans(category="cpu_op") + trace.spans(category="user_annotation")
    spans = [span for span in spans if span["tid"] == span["pid"]]  # sidetrace sees all threads
    spans = [span for span in spans if not span["name"].startswith("ProfilerStep")]
    first = min((span["args"].get("Sequence number", sys.maxsize) for span in spans), default=0)
    rows, around = [], []
    for span in sorted(spans, key=lambda span: (start(span), -end(span))):
        around = [each for each in around if end(each) > start(span)]
        args = {key: value for key, value in span["args"].items() if key not in LEFT_OUT}
        if "Sequence number" in args:
            args["Sequence number"] -= first
        if span["name"].endswith(CUSTOM_FUNCTIONS):
            args = without_scalars(args)
        if has_symbols:
            args.pop("Concrete Inputs", None)
        rows.append((span["cat"], span["name"], len(around), args))
        around.append(span)
    return rows


@pytest.mark.parametrize(
    "program", [pytest.param(name, marks=MARKS.get(name, ())) for name in PROGRAMS]
)
def test_events_and_arrows_equal_torch_profilers(directory, program):
    ours = load(directory / f"{program}.ours.json")
    theirs = Trace(directory / f"{program}.theirs.json")
    has_symbols = program == "symbolic_tracing"
    assert described(ours, has_symbols) == described(theirs, has_symbols) != []
    arrows = [[e for e in each.of_phase("f") if e["cat"] == "fwdbwd"] for each in (ours, theirs)]
    assert len(arrows[0]) == len(arrows[1])
