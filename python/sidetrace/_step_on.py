"""`sidetrace run --step-on NAME`, for Python's functions and for spans.

No hook can watch one function for free in every Python. So as a module that defines it is about to
run, that function is compiled again, with a call before each of its returns.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import os
import sys
from types import CodeType
from typing import Any, TypeVar

from sidetrace import _after_graph, _native
from sidetrace._hooks import turn_off, when_imported

NAME = os.environ["SIDETRACE_STEP_ON"]
_CALL = "__sidetrace_step__"
_Result = TypeVar("_Result")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def _step(_: object = None) -> None:
    _native.step_by(_native.BY_CHOICE, os.fsencode(NAME))


def _is_compiled() -> bool:
    """Replaced by PyTorch's own function."""
    return False


def _is_traced_by_jax() -> bool:
    """The calls of a jitted function are counted where it is called."""
    with contextlib.suppress(KeyError, AttributeError):
        return not sys.modules["jax._src.core"].trace_state_clean()
    return False


def _step_and_return(result: _Result) -> _Result:
    if _is_compiled():
        _after_graph.defer("choice", None)
    elif not _is_traced_by_jax():
        _step()
    return result


class _Returns(ast.NodeTransformer):
    """Of one function, and not of those inside it."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Return):
            value = node.value or ast.Constant(None)
            node.value = ast.Call(ast.Name(_CALL, ast.Load()), [value], [])
        return node if isinstance(node, _Function) else self.generic_visit(node)


def _add_steps(node: ast.AST, path: str, is_users: bool) -> None:
    for child in ast.iter_child_nodes(node):
        inner = f"{path}.{child.name}" if isinstance(child, _Function | ast.ClassDef) else path
        _add_steps(child, inner, is_users)
        is_named = inner.endswith(f".{NAME}") and (is_users or "." in NAME)
        if isinstance(child, _Function) and is_named:
            last = child.body[-1]
            end = ast.Return(None, lineno=last.end_lineno or last.lineno, col_offset=0)
            end.end_lineno, end.end_col_offset = end.lineno, 0
            child.body = [_Returns().visit(each) for each in (*child.body, end)]


def _source_of(file: str) -> str | bytes:
    if not os.path.exists(file):  # a notebook's cell
        return "".join(sys.modules["linecache"].getlines(file))
    with open(file, "rb") as source:
        return source.read()


def _definitions(code: CodeType) -> dict[tuple[str, int], CodeType]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return {(each.co_name, each.co_firstlineno): each for each in inner}


def _constants_with_steps(module: CodeType, is_users: bool) -> tuple[object, ...] | None:
    if not is_users and "." not in NAME:
        return None
    file = module.co_filename
    try:
        tree = ast.parse(_source_of(file), file)
        plain = _definitions(compile(tree, file, "exec", dont_inherit=True))
        _add_steps(tree, "." + file.removesuffix(".py").replace("/", "."), is_users)
        ast.fix_missing_locations(tree)
        changed = _definitions(compile(tree, file, "exec", dont_inherit=True))
        own = _definitions(module)
        if not plain or any(plain[key] != own[key] for key in own if changed[key] != plain[key]):
            raise ValueError("its source is not what runs")
    except Exception as error:
        turn_off(f"Stepping on {NAME} in {file}", error)
        return None
    replacements = {id(own[key]): changed[key] for key in own if changed[key] != plain[key]}
    return tuple(replacements.get(id(each), each) for each in module.co_consts)


def _follow_pytorch(torch: Any) -> None:
    global _is_compiled
    _is_compiled = torch.compiler.is_dynamo_compiling
    kind = torch.autograd.profiler.record_function
    leave = kind.__exit__

    @functools.wraps(leave)
    def leave_and_step(self: Any, *args: Any) -> Any:
        result = leave(self, *args)
        return _step_and_return(result) if self.name == NAME else result

    kind.__exit__ = leave_and_step


def attach() -> None:
    setattr(builtins, _CALL, _step_and_return)
    _native.claim_steps(_native.BY_CHOICE)
    _native.step_on(NAME, NAME.rpartition(".")[2], _constants_with_steps)
    when_imported("torch", "Stepping on record_function", _follow_pytorch)
    when_imported(
        "torch._dynamo",
        "Stepping in compiled code",
        lambda _: _after_graph.deliver("choice", _step),
    )
