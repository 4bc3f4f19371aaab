"""Put on PYTHONPATH by `sidetrace run`: runs the user's own sitecustomize, then loads sidetrace.

Any Python below the job runs this file, so it keeps to the syntax of Python 2.7. It imports no
module that the program could have replaced with one of its own.
"""

import os
import sys


def _is_torchrun():  # type: () -> bool
    """The launcher has nothing to record, and would be taken for the job until its ranks start."""
    words = getattr(sys, "orig_argv", [])[1:]
    if "-m" in words[:-1] and words[words.index("-m") + 1] in (
        "torch.distributed.run",
        "torch.distributed.launch",
    ):
        return True
    return os.path.basename(str(getattr(sys, "argv", [""])[0])) == "torchrun"


def _import_startup():  # type: () -> None
    """Without the package's `__init__`, which imports much of the standard library."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    specs = (finder.find_spec("sidetrace", None) for finder in finders)
    spec = next((spec for spec in specs if spec), None)
    if "sidetrace" in sys.modules or not spec or not spec.origin:
        __import__("sidetrace")
        return
    package = sys.modules["sidetrace"] = type(sys)("sidetrace")
    package.__path__ = list(spec.submodule_search_locations or [])
    try:
        __import__("sidetrace._startup")
    except ImportError as error:
        if error.name != "sidetrace._startup":
            raise
    finally:
        del sys.modules["sidetrace"]
    if "sidetrace._startup" not in sys.modules:  # release 0.1.0
        __import__("sidetrace")


def _load_sidetrace():  # type: () -> None
    try:
        _import_startup()  # the library starts its server when it sees SIDETRACE_JOB
    except Exception as error:
        # Below a process that has loaded it, this is a tool whose output the job may read.
        if sys.stderr and os.environ.get("SIDETRACE_PARENT") == "none":
            sys.stderr.write("sidetrace: " + sys.executable + " cannot be captured: " + str(error))
            sys.stderr.write(". Install the sidetrace package for it with pip.\n")


_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
sys.path_importer_cache.pop(_here, None)
_ours = sys.modules.pop("sitecustomize")  # Python 2 would clear this module without a reference
try:
    __import__("sitecustomize")  # if there is none, `site` expects the error
finally:
    if not _is_torchrun():
        _load_sidetrace()
