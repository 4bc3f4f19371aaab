"""`sidetrace enable` and `sidetrace disable`, for the Python that runs this."""

import json
import py_compile
import shutil
import sys
import sysconfig
from importlib.util import cache_from_source
from pathlib import Path

_MODULE = "_sidetrace_on_import"


def _switch(is_on: bool, directory: Path) -> None:
    """In an order that lets a Python start at any moment."""
    hook, module = directory / "sidetrace.pth", directory / f"{_MODULE}.py"
    if not is_on:
        for path in (hook, module, Path(cache_from_source(str(module)))):
            path.unlink(missing_ok=True)
        return
    partial = directory / "sidetrace.tmp"
    shutil.copyfile(Path(__file__).with_name("_on_import.py"), partial)
    partial.replace(module)
    py_compile.compile(str(module), doraise=True)  # other users may be unable to
    partial.write_text(f"import {_MODULE}\n")
    partial.replace(hook)


def main(command: str, *flags: str) -> int:
    is_on, directory = command == "enable", Path(sysconfig.get_path("purelib"))
    try:
        _switch(is_on, directory)
    except OSError as error:
        print(
            f"sidetrace: cannot change {directory}: {error.strerror}. "
            "Do this as the environment's owner, or start jobs with 'sidetrace run'",
            file=sys.stderr,
        )
        return 1
    if "--json" in flags:
        print(json.dumps({"enabled": is_on, "python": sys.executable, "directory": str(directory)}))
    elif is_on:
        print(f"Each job that {sys.executable} starts from now on can be captured.")
    else:
        print(f"Jobs of {sys.executable} need 'sidetrace run' from now on.")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
