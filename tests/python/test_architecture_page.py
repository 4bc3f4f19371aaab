"""docs/architecture.md describes the code as it is."""

import re

from jobs import ROOT, run

PAGE = (ROOT / "docs/architecture.md").read_text()
PATH = r"`((?:src|tools|python|include|tests)/[\w./]+)`"


def first_column(heading):
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"^\| `([^`]+)`", section, re.M)


def test_its_files_exist():
    paths = re.findall(PATH, PAGE)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_each_function_is_in_a_file_that_its_paragraph_names():
    found = {}
    for paragraph in re.split(r"\n(?=\n|\d+\. |\|)", PAGE):
        files = [ROOT / path for path in re.findall(PATH, paragraph)]
        code = "".join(file.read_text() for file in files if file.is_file())
        for name in re.findall(r"`(\w+)\(\)`", paragraph):
            found[name, paragraph] = re.search(rf"^(?=\w).*\b{name}\)?\(", code, re.M)
    assert found
    assert [name for (name, _), definition in found.items() if not definition] == []


def test_its_directories_are_the_layers_in_their_order():
    cmake = (ROOT / "CMakeLists.txt").read_text()
    layers = {
        kind: names.split() for kind, names in re.findall(r"set\((\w+)_layers(.*?)\)", cmake, re.S)
    }
    library = [f"src/{name}" for name in [*layers["library"], "startup"]]
    tools = [f"tools/{name}" for name in layers["tool"] + layers["command"]]
    assert first_column("Directories") == library + tools


def test_its_lock_order_is_the_headers():
    header = (ROOT / "src/runtime/lock.h").read_text()
    assert first_column("Lock order") == re.findall(r"^    (LOCK_\w+),", header, re.M)


def test_it_lists_every_named_thread_and_process():
    naming = r'(?:thread_become_\w+\(|PR_SET_NAME, |struct sidecar[^;"]*\{\s*)"(sidetrace-\w+)"'
    files = [file for top in ("src", "tools", "python") for file in (ROOT / top).rglob("*.c")]
    named = {name for file in files for name in re.findall(naming, file.read_text())}
    assert set(re.findall(r"`(sidetrace-\w+)`", PAGE)) == named


def test_its_examples_compile():
    reader, rule = re.findall(r"^```c\n(.*?)^```", PAGE, re.M | re.S)
    headers = [f"-I{ROOT / directory}" for directory in ("include", "src", "tools")]
    compiler = ["cc", "-Wall", "-Werror", "-fsyntax-only", "-D_GNU_SOURCE", *headers, "-xc", "-"]
    run(compiler, input=reader)
    run([*compiler, "-DFINDING_UNEVEN_STEPS=FINDING_SLOW_STEP + 1"], input=rule)
