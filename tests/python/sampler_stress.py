"""Samples jobs at 10,000 Hz, and checks each stack by their source: `sampler_stress.py SECONDS`.

A job's threads start, exit, recurse, yield and fork, and it is sampled until after its interpreter
has finalised. Each of its lines names the functions that it calls.
"""

import _thread
import atexit
import gc
import json
import marshal
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter

JOB_SECONDS = 5
ROOTS = {"<module>", "_bootstrap", "unnamed", "_shutdown", "__del__"}
# A thread can return and call again while one cache line is copied after another. A caller is then
# shown above what it called a few nanoseconds earlier or later.
MAX_CROSSED_SHARE = 0.0005
MODULES = [marshal.dumps(compile("sum(range(50));" * n, "loaded.py", "exec")) for n in (1, 8, 40)]


def left_leaf():
    return 1


def right_leaf():
    return 2


def left():
    return left_leaf()


def right():
    return right_leaf()


def alternate():
    for _ in range(2000):
        left()
        right()


def descend(depth):
    return descend(depth - 1) if depth else left()


def recurse():
    for depth in [*range(40), 500]:
        descend(depth)


def produce():
    for _ in range(1000):
        yield right()


def relay():
    yield from produce()


def consume():
    for _ in relay():
        left()
    sum(relay())


def fail():
    raise ValueError


def catch():
    for _ in range(500):
        try:  # noqa: SIM105
            fail()
        except ValueError:
            pass


def generate_code():
    for number in range(20):
        exec(f"def made_{number}(): return sum(range(300))\nmade_{number}()", {})


def load_modules():
    """As in an import, the code and its names are freed, and their memory is used again."""
    for module in MODULES * 20:
        exec(marshal.loads(module), {})
        _ = [b"\x85" * length for length in range(8, 80, 4)]


def work():
    alternate()
    recurse()
    consume()
    catch()
    generate_code()
    load_modules()


def work_for_ever():
    while True:
        work()
        time.sleep(0.001)


def unnamed(done):
    consume()
    done.release()


def start_threads():
    done = _thread.allocate_lock()
    done.acquire()
    _thread.start_new_thread(unnamed, (done,))
    threads = [threading.Thread(target=each) for each in (alternate, recurse, catch)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    done.acquire()


def fork():
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


class Finalised:
    def __del__(self):
        for _ in range(50_000):
            pass


def job(seconds, output):
    import sidetrace

    sys.finalised = Finalised()
    warnings.simplefilter("ignore")  # of a fork among threads
    sys.setswitchinterval(0.0005)
    atexit._clear()  # so that the capture ends only with the process
    sidetrace.capture(sample_rate=10_000, output=output).wait_for("collect")
    threading.Thread(target=work_for_ever, daemon=True).start()
    began = time.monotonic()
    while time.monotonic() < began + seconds:
        for _ in range(10):
            start_threads()
            work()
        fork()
        gc.collect()


def lines_of_functions(code):
    lines = {(code.co_name, line) for *_, line in code.co_lines()}
    lines.add((code.co_name, code.co_firstlineno))
    inner = (each for each in code.co_consts if isinstance(each, type(code)))
    return lines.union(*map(lines_of_functions, inner))


def fault_of(frames, source, lines):
    if frames[0].function not in ROOTS:
        return "impossible"
    is_garbled = False
    for caller, frame in zip((None, *frames), frames, strict=False):
        if frame.file != __file__:
            is_garbled |= not (frame.function + frame.file).isprintable()
            continue
        if (frame.function, frame.line) not in lines:
            return "impossible"
        is_named = caller and caller.file == __file__ and not frame.function.startswith(("<", "_"))
        if is_named and f"{frame.function}(" not in source[caller.line - 1]:
            return "crossed"
    return "garbled" if is_garbled else None


def check(output, figures):
    from sampled import counts_in, stretches

    with open(__file__) as file:
        text = file.read()
    source, lines = text.splitlines(), lines_of_functions(compile(text, __file__, "exec"))
    with open(output) as file:
        trace = json.load(file)
    os.remove(output)
    samples, rate, discarded = counts_in(trace["sidetrace"])[:3]
    figures.update(jobs=1, samples=samples, rates=rate, discarded=discarded)
    spans = [event for event in trace["traceEvents"] if event.get("cat") == "python_sample"]
    for stretch in stretches(spans):
        if stretch.pid != trace["sidetrace"]["pid"]:
            continue
        figures["while finalising"] += stretch.samples * (stretch.functions == ["__del__"])
        if fault := fault_of(stretch.frames, source, lines):
            figures[fault] += stretch.samples
            print(fault, *(f"{name}:{line}" for name, _, line in stretch.frames), file=sys.stderr)


def stress(seconds):
    figures = Counter()
    environment = os.environ | {"SIDETRACE_PRIVATE_UNLIMITED_SAMPLES": "1"}
    count = max(round(seconds / JOB_SECONDS), 1)
    with tempfile.TemporaryDirectory() as directory:
        environment["SIDETRACE_DIR"] = directory
        output = os.path.join(directory, "t.json")
        for _ in range(count):
            command = [sys.executable, __file__, str(seconds / count), output]
            subprocess.run(command, env=environment, check=True, timeout=300)
            check(output, figures)
    figures["rate"] = figures.pop("rates") // count
    print(json.dumps(figures))
    return (
        not figures["impossible"]
        and figures["crossed"] + figures["garbled"] <= 10 + MAX_CROSSED_SHARE * figures["samples"]
    )


if __name__ == "__main__":
    if len(sys.argv) > 2:
        job(float(sys.argv[1]), sys.argv[2])
    else:
        sys.exit(not stress(float(sys.argv[1])))
