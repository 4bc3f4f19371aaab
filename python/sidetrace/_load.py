"""Traces as tables, for pandas, Polars, DuckDB and whatever else takes an Arrow stream."""

from __future__ import annotations

import importlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, Union

StrPath = Union[str, "os.PathLike[str]"]
Row = dict[str, Any]

_SHOWN_ROWS = 20


def _analysis() -> ModuleType:
    """A job that only records never loads it."""
    return importlib.import_module("sidetrace._analysis")


def _joined(items: Iterable[StrPath]) -> bytes:
    encoded = [os.fsencode(item) for item in items]
    if any(not item or b"\0" in item for item in encoded):
        raise ValueError("a path or a pattern is empty, or has a null character")
    return b"".join(item + b"\0" for item in encoded)


def _split(joined: bytes) -> list[str]:
    return [os.fsdecode(item) for item in joined.split(b"\0")[:-1]]


def _parse(lines: bytes) -> list[Row]:
    return [json.loads(line) for line in lines.splitlines()]


def _escape(value: object) -> str:
    import html  # a job that only records should not pay for it

    return html.escape(str(value))


def preformatted(text: str) -> str:
    return f'<pre style="white-space: pre-wrap">{_escape(text)}</pre>'


class Table:
    """Rows that are read from the trace's files each time that a library asks for them."""

    def __init__(self, paths: bytes, mine: bytes, name: str, by_shape: bool = False) -> None:
        self._arguments = paths, mine, name, by_shape

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return _analysis().table_stream(*self._arguments)

    def __repr__(self) -> str:
        return f"<sidetrace table {self._arguments[2]!r}; give it to pandas, Polars or DuckDB>"


class View(Table):
    """A table that is small enough to look at without another library."""

    def rows(self) -> list[Row]:
        """The rows, as `sidetrace summary --json` gives them, each with its `trace` and `rank`."""
        return _parse(_analysis().table_rows(*self._arguments))

    def _repr_html_(self) -> str:
        def cell(value: object) -> str:
            if isinstance(value, dict):
                value = f"{value['file']}:{value['line']}"
            shown = "" if value is None else f"{value:.4g}" if isinstance(value, float) else value
            return f"<td>{_escape(shown)}</td>"

        rows = self.rows()
        keys = [key for key in (rows[0] if rows else ()) if key != "trace"]
        head = "".join(f"<th>{key}</th>" for key in keys)
        body = "".join(
            f"<tr>{''.join(cell(row[key]) for key in keys)}</tr>" for row in rows[:_SHOWN_ROWS]
        )
        count = f"{min(len(rows), _SHOWN_ROWS)} of {len(rows)} rows"
        return f"<table><tr>{head}</tr>{body}</table><p>{count}</p>"


class Findings(View):
    """It can also be used as a list of its rows, the gravest first."""

    def __init__(self, paths: bytes, mine: bytes, rows: list[Row]) -> None:
        super().__init__(paths, mine, "findings")
        self._rows = rows

    def rows(self) -> list[Row]:
        return list(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> Row:
        return self._rows[position]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __repr__(self) -> str:
        return repr(self._rows)


class Trace:
    """One trace, or those of a job's ranks. `load` makes it."""

    def __init__(self, paths: bytes, mine: bytes, text: str, findings: list[Row]) -> None:
        self._source = paths, mine
        self._text = text
        self.paths = _split(paths)
        self.spans = Table(paths, mine, "spans")
        self.samples = Table(paths, mine, "samples")
        self.counters = Table(paths, mine, "counters")
        self.steps = View(paths, mine, "steps")
        self.findings = Findings(paths, mine, findings)

    def summary(self, by: str = "operator", *, by_shape: bool = False) -> View:
        """The table of `sidetrace summary --by`, with rows for each rank."""
        views = _analysis().VIEWS
        if by not in views.replace(" or ", ", ").split(", "):
            raise ValueError(f"by: {by!r} is not {views}")
        if by_shape and by != "operator":
            raise ValueError("by_shape: only operators have shapes")
        return View(*self._source, by, by_shape)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return preformatted(self._text)


class History:
    """The directory of `sidetrace run --history`. `load` makes it."""

    def __init__(self, path: str, text: str, summary: Row) -> None:
        self._text = text
        self.steps = View(_joined([path]), b"", "history")
        self.ranks: list[Row] = summary["ranks"]
        self.changes: list[Row] = summary["changes"]
        self.captures: list[Row] = summary["captures"]

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return preformatted(self._text)


def _load_history(path: str) -> History | None:
    found = _analysis().summarise_history(os.fsencode(path))
    if found is None:
        return None
    summary = json.loads(found[1])
    for warning in summary["warnings"]:
        warnings.warn(warning, stacklevel=3)
    return History(os.path.join(os.getcwd(), path), found[0].decode().rstrip(), summary)


def load(paths: StrPath | Iterable[StrPath], *, mine: str | Iterable[str] = ()) -> Trace | History:
    """Open a file, a directory or several, in any format that `sidetrace summary` reads.

    The directory of `sidetrace run --history` gives a History.
    `mine` is as its --mine. Raises OSError if no trace can be read, and warns of any other problem.
    """
    given = _joined([paths] if isinstance(paths, (str, os.PathLike)) else paths)
    if not given:
        raise ValueError("a trace is needed")
    if given.count(b"\0") == 1 and (history := _load_history(_split(given)[0])):
        return history
    patterns = _joined([mine] if isinstance(mine, str) else mine)
    found, text, findings, notes = _analysis().summarise(given, patterns)
    for note in _split(notes):
        warnings.warn(note, stacklevel=2)
    absolute = _joined(os.path.join(os.getcwd(), path) for path in _split(found))
    gravest_first = sorted(_parse(findings), key=lambda finding: finding["order"])
    return Trace(absolute, patterns, text.decode().rstrip(), gravest_first)
