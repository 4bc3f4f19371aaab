"""Runs a plan that test_process_trees.py made, and notes each event that it emits in `ledger`."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import sidetrace


def emit(name, count):
    names = [f"{name}.{at}" for at in range(count)]
    for each in names:
        with sidetrace.span(each):
            pass
    with open("ledger", "a") as ledger:
        ledger.write("".join(f"{each}\n" for each in names))


def run_node(node):
    if node.get("fifo"):
        with open(node["fifo"]) as fifo:  # until the root closes it
            fifo.read()
    perform(node["actions"])
    if node["end"] == "_exit":
        os._exit(0)
    elif node["end"] != "return":
        os.kill(os.getpid(), getattr(signal, node["end"]))


def start(node):
    """Returns a function that waits for its end."""
    if node["start"] == "thread":
        thread = threading.Thread(target=perform, args=[node["actions"]])
        thread.start()
        return thread.join
    if node["start"] == "subprocess":
        return subprocess.Popen([sys.executable, __file__, "node", json.dumps(node)]).wait
    if node["start"] == "os.fork":
        if pid := os.fork():
            return lambda: os.waitpid(pid, 0)
        multiprocessing.process._children.clear()  # or its exit would try to join them
        run_node(node)
        sys.exit()
    process = multiprocessing.get_context(node["start"]).Process(target=run_node, args=[node])
    process.start()
    return process.join


def perform(actions):
    for action, *arguments in actions:
        if action == "emit":
            emit(*arguments)
        elif action == "children":
            for wait in [start(node) for node in arguments]:
                wait()
        elif action == "step":
            sidetrace.step(*arguments)
        elif action == "pause":
            with sidetrace.paused():
                sidetrace.instant("paused")
        elif action == "capture":
            request, is_awaited, inside = arguments
            capture = sidetrace.capture(output="other.json", **request)
            if is_awaited:
                capture.wait_for("collect")
            perform(inside)
            capture.stop()
            capture.wait()


def run_root(plan):
    if plan["looks_back"]:
        sidetrace.start_flight(output="snapshots")
    waits = [start(node) for node in plan["early"]]
    fifos = [os.open(node["fifo"], os.O_WRONLY) for node in plan["early"]]  # once each runs
    if not plan["looks_back"]:
        capture = sidetrace.capture(output="t.json", buffer_size=plan["buffer_size"])
        capture.wait_for("collect")
    for fifo, wait in zip(fifos, waits, strict=True):
        os.close(fifo)
        wait()
    perform(plan["actions"])
    if plan["looks_back"]:
        capture = sidetrace.capture(last="1h", output="t.json")
    else:
        capture.stop()
    print(json.dumps(capture.wait()))


if __name__ == "__main__":
    (run_node if sys.argv[1] == "node" else run_root)(json.loads(sys.argv[2]))
