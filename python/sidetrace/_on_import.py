"""Makes a Python reachable by `sidetrace` once it imports a framework.

`sidetrace enable` copies this file to where every Python of the environment loads it. So it imports
nothing that the interpreter has not, and does no harm after the package has been removed.
"""

import os
import sys

_FRAMEWORKS = ("torch", "jax", "torch_xla")


def _is_being_imported(name: str) -> bool:
    """Many packages only ask whether a framework is installed."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "_find_and_load_unlocked":
        frame = frame.f_back
    return frame.f_back is not None and frame.f_locals.get("name") == name


def _is_torchrun() -> bool:
    return os.path.basename(sys.argv[0] if sys.argv else "") == "torchrun" or any(
        word in ("torch.distributed.run", "torch.distributed.launch") for word in sys.orig_argv
    )


class _Finder:
    def find_spec(self, name: str, path: None = None, target: None = None) -> object:
        if name not in _FRAMEWORKS or not _is_being_imported(name):
            return None
        # A new list, since the import is going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
        if _is_torchrun():
            return None
        # As under `sidetrace run`, so that its workers are no jobs of their own.
        if "sidetrace._native" not in sys.modules:
            os.environ.setdefault("SIDETRACE_JOB", f"{os.getpid()}-{os.urandom(6).hex()}")
        try:
            import sidetrace

            sidetrace.start_server()
        except Exception as error:
            is_removed = isinstance(error, ModuleNotFoundError) and error.name == "sidetrace"
            if sys.stderr and not is_removed:
                sys.stderr.write(f"sidetrace: this process cannot be captured: {error}\n")
            return None
        return sys.modules["sidetrace._hooks"]._watcher.find_spec(name, path, target)


sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
