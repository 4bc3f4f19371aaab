"""Hooks into other packages, which must never break them.

A hook checks that it fits before it changes anything, and its wrappers pass every argument
through. One that raises is off, and `doctor` and each report say so.

`sidetrace run` loads this into every Python, so it imports no module that a script could replace.
"""

import sys

from sidetrace import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

problems: dict[str, str] = {}  # by the purpose of each hook that is off
_waiting: "dict[str, list[tuple[str, Callable[[Any], None]]]]" = {}


def turn_off(purpose: str, cause: object) -> None:
    if purpose not in problems:
        problems[purpose] = f"{purpose} is off: {str(cause)[:120].rstrip('.')}."
        _native.hook_is_off(problems[purpose].encode(errors="backslashreplace"))


def _install(purpose: str, install: "Callable[[Any], None]", module: "ModuleType") -> None:
    try:
        install(module)
    except Exception as error:
        turn_off(purpose, error)


class _Watcher:
    """Lets the other finders find the module, and adds the hooks to its loading."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, *args: "Any", **kwargs: "Any"
    ) -> "ModuleSpec | None":
        if name not in _waiting:
            return None
        later = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        hooks = _waiting.pop(name)  # another package's finder may ask all the others, as this does
        try:
            specs = (each.find_spec(name, path, *args, **kwargs) for each in later)
            spec = next(filter(None, specs), None)
        finally:
            _waiting[name] = hooks
        if spec is None or spec.loader is None:
            return spec
        run_module = getattr(spec.loader, "exec_module", None)

        def run_both(module: "ModuleType", *args: "Any", **kwargs: "Any") -> None:
            run_module(module, *args, **kwargs)  # type: ignore[misc]
            for purpose, install in _waiting.pop(module.__name__, []):
                _install(purpose, install, module)

        if run_module and hasattr(spec.loader, "__dict__"):
            setattr(spec.loader, "exec_module", run_both)  # noqa: B010
        else:
            for purpose, _ in _waiting.pop(name):
                turn_off(purpose, f"the loader of {name} takes no hook")
        return spec


_watcher = _Watcher()


def when_imported(name: str, purpose: str, install: "Callable[[Any], None]") -> None:
    """Calls `install(module)` once the module is imported, without importing it."""
    if module := sys.modules.get(name):
        _install(purpose, install, module)
        return
    _waiting.setdefault(name, []).append((purpose, install))
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
