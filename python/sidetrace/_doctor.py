"""The Python checks of `sidetrace doctor`: a line each, of name, status and message."""

import contextlib
import platform
import sys
import tempfile

import sidetrace
from sidetrace import _hooks, _native


def _note(name: str, status: str, message: str) -> None:
    print(name, status, " ".join(message.split()), sep="\t", flush=True)


def _check_samples() -> None:
    with tempfile.TemporaryDirectory() as directory:
        capture = sidetrace.capture(duration="1ms", activities="user_annotation", output=directory)
        source = capture.wait().sources.get("samples")
    if source and source.status != "ok":
        _note("samples", str(source.status), source.message or "")
    elif source:
        _note("samples", "ok", "Python's stacks can be sampled")


def _check_gpus() -> None:
    """Here, since the vendors' libraries that a job uses are those that its PyTorch loads."""
    with tempfile.TemporaryDirectory() as directory:
        report = sidetrace.capture(duration="1ms", activities="gpu", output=directory).wait()
    for name, source in report.sources.items():
        _note(name, str(source.status), source.message or "")


def main() -> None:
    python = f"{sys.executable} ({platform.python_version()})"
    _note("python", "ok", f"{python} has sidetrace {sidetrace.__version__}")
    _check_samples()
    try:
        torch = __import__("torch")
    except ImportError as error:
        status = "unavailable" if error.name == "torch" else "error"
        _note("pytorch", status, f"PyTorch cannot be imported: {error}")
        return
    if problem := _native.check_observer():
        _note("pytorch", "error", f"{torch.__version__}: operators cannot be recorded. {problem}")
    else:
        _note("pytorch", "ok", f"{torch.__version__}: operators and annotations can be recorded")
        problem = _native.load_addon()
        told = f"allocations and collectives' arguments can{'not' * bool(problem)} be recorded"
        _note(
            "add-on", "unavailable" if problem else "ok", f"{told}. {problem}" if problem else told
        )
    with contextlib.suppress(Exception):
        __import__("torch._dynamo")  # some hooks wait for it
    for problem in _hooks.problems.values():
        _note("hooks", "unavailable", problem)
    if torch.cuda.is_available():  # which initialises the driver
        _check_gpus()


if __name__ == "__main__":
    main()
