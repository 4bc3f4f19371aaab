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
from types import CodeType, FrameType
from typing import Any

from sidetrace import _after_graph, _native
from sidetrace._hooks import turn_off, when_imported

NAME = os.environ["SIDETRACE_STEP_ON"]
_CALL = "__sidetrace_step__"
_RESULT = "__sidetrace_result__"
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


def _is_in_subgraph() -> bool:
    """Such as a branch of torch.cond, which may have no effects. Dynamo calls it as it traces."""
    tracing = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx()
    return tracing.output.current_tracer.parent is not None


_is_in_subgraph._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _is_inner_call() -> bool:
    """Recursion and super() make one step, with the outermost call."""
    frame: FrameType | None = sys._getframe()
    calls = 0
    while frame:
        calls += _CALL in frame.f_code.co_names
        frame = frame.f_back
    return calls > 1


def _end_call() -> None:
    if _is_compiled():
        if not _is_in_subgraph():
            _after_graph.defer("choice", None)
    elif not _is_traced_by_jax() and not _is_inner_call():
        _step()


class _Returns(ast.NodeTransformer):
    """Of one function, and not of those inside it."""

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.Return):
            return node if isinstance(node, _Function) else self.generic_visit(node)
        # A function that is pickled by value may run where sidetrace does not.
        source = f"try: {_CALL}()\nexcept NameError: pass"
        lines = ast.parse(f"{source}\nreturn {_RESULT if node.value else ''}").body
        for each in (inner for line in lines for inner in ast.walk(line)):
            ast.copy_location(each, node)
        keep = ast.Assign([ast.Name(_RESULT, ast.Store())], node.value or ast.Constant(None))
        return [ast.copy_location(keep, node), *lines]


def _add_steps(node: ast.AST, path: str, is_users: bool) -> None:
    for child in ast.iter_child_nodes(node):
        inner = f"{path}.{child.name}" if isinstance(child, _Function | ast.ClassDef) else path
        _add_steps(child, inner, is_users)
        is_named = inner.endswith(f".{NAME}") and (is_users or "." in NAME)
        if isinstance(child, _Function) and is_named:
            last = child.body[-1]
            end = ast.Return(None, lineno=last.end_lineno or last.lineno, col_offset=0)
            end.end_lineno, end.end_col_offset = end.lineno, 0
            child.body.append(end)
            _Returns().generic_visit(child)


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
    import warnings  # here, for the copy that the job has in sys.modules

    file = module.co_filename
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has given them already
            tree = ast.parse(_source_of(file), file)
            plain = _definitions(compile(tree, file, "exec", dont_inherit=True))
            path = file.removesuffix(".py").removesuffix("/__init__")
            _add_steps(tree, "." + path.replace("/", "."), is_users)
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
        if self.name == NAME:
            _end_call()
        return result

    kind.__exit__ = leave_and_step


def attach() -> None:
    setattr(builtins, _CALL, _end_call)
    _native.claim_steps(_native.BY_CHOICE)
    _native.step_on(NAME, NAME.rpartition(".")[2], _constants_with_steps)
    when_imported("torch", "Stepping on record_function", _follow_pytorch)
    when_imported(
        "torch._dynamo",
        "Stepping in compiled code",
        lambda _: _after_graph.deliver("choice", _step),
    )
