"""check_layers.py ROOT LAYERS OBJECT...: dependencies point one way, between directories and files.

A directory may use only itself and the layers before it. Files may form no cycle, whether by the
headers that they include or by the symbols that their objects use.
"""

import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path


def module_of(path):
    """Such as `capture/window`, for its source, its header and its object."""
    return re.sub(r"(.*/)?(src|tools)/|\.[ch](\.o)?$", "", str(path))


def uses_by_includes(root):
    uses = defaultdict(set)
    for source in [*root.glob("src/**/*.[ch]"), *root.glob("tools/**/*.[ch]")]:
        headers = re.findall(r'^#include "(\w+/.*)"', source.read_text(), re.MULTILINE)
        uses[module_of(source.relative_to(root))].update(map(module_of, headers))
    return uses


def uses_by_symbols(objects):
    owners, wanted = {}, []
    for line in subprocess.check_output(["nm", "-APg", *objects], text=True).splitlines():
        path, symbol, kind = re.match(r"(.*): (\S+) (\w)", line).groups()
        if kind == "U":
            wanted.append((module_of(path), symbol))
        elif kind in "TDBR":
            owners[symbol] = module_of(path)
    uses = defaultdict(set)
    for module, symbol in wanted:
        uses[module].add(owners.get(symbol, module))
    return uses


def problems_in(uses, layers):
    for module, used in uses.items():
        used.discard(module)
        for other in used:
            if layers.index(other.split("/")[0]) > layers.index(module.split("/")[0]):
                yield f"{module} uses {other}, which is in a later layer"
    while True:
        try:
            graphlib.TopologicalSorter(uses).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1]
            yield "cycle: " + " > ".join(reversed(cycle))
            uses[cycle[1]].discard(cycle[0])


def main(root, layers, *objects):
    by_includes, by_symbols = uses_by_includes(Path(root)), uses_by_symbols(objects)
    assert "base/map" in by_includes["base/string_table"] & by_symbols["base/string_table"]
    problems = {f"includes: {each}" for each in problems_in(by_includes, layers.split(","))}
    problems |= {f"symbols: {each}" for each in problems_in(by_symbols, layers.split(","))}
    return "\n".join(sorted(problems)) or 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
