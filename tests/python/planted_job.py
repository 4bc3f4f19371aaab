"""Trains with one planted problem after another, and captures each into NAME.json.

A comment that is a problem's name marks the line to blame.
"""

import concurrent.futures
import contextlib
import copy
import gc
import json
import os
import queue
import subprocess
import sys
import threading
import time

import torch

import sidetrace

STEPS = 6
PAUSE = 0.1
ROWS = [{"step": number, "loss": number / 7} for number in range(30_000)]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(256, 256)

    def forward(self, batch):
        return self.layer(batch).square().mean()


model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
fixed = torch.randn(512, 256)


def train(batch=fixed):
    optimizer.zero_grad()
    model(batch).backward()
    optimizer.step()
    sidetrace.step()


@contextlib.contextmanager
def captured(name, **request):
    with sidetrace.record(output=f"{name}.json", **request) as capture:
        sidetrace.step()
        yield
    assert capture.wait().output


def repeat(name, after=lambda: None, **request):
    with captured(name, **request):
        for _ in range(STEPS):
            after()
            train()


@contextlib.contextmanager
def in_background(work, name):
    done = threading.Event()

    def loop():
        while not done.is_set():
            work()

    thread = threading.Thread(target=loop, name=name, daemon=True)
    thread.start()
    yield
    done.set()


def log_metrics():
    return json.dumps(ROWS, indent=1)  # callback


def python_problems():
    repeat("callback", log_metrics)
    repeat("calls", lambda: json.dumps(ROWS[:3000], indent=1), stacks=True, sample_rate="off")

    def count_positive():
        return [sum(range(2000)) for value in fixed[:10].flatten() if value > 0]  # tensor_loop

    repeat("tensor_loop", count_positive)

    layers = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(300)))
    repeat("copy", lambda: copy.deepcopy(layers))  # copy

    def check_gradient(gradient):
        sorted(map(str, range(600_000)))  # backward_hook

    hook = model.layer.weight.register_hook(check_gradient)
    repeat("backward_hook")
    hook.remove()


def waiting_problems():
    def convert():
        subprocess.run(["sleep", str(PAUSE)])  # subprocess

    repeat("subprocess", convert)

    def fetch():
        reader, writer = os.pipe()
        threading.Timer(PAUSE, os.write, (writer, b"x")).start()
        os.read(reader, 1)  # file

    repeat("file", fetch)
    lock, is_held = threading.Lock(), threading.Semaphore(0)
    wanted = threading.Semaphore(0)

    def upload():
        wanted.acquire()
        with lock:
            is_held.release()
            time.sleep(PAUSE)

    def update_shared_state():
        wanted.release()
        is_held.acquire()
        with lock:  # lock
            pass

    with in_background(upload, "uploader"):
        repeat("lock", update_shared_state)
    batches = queue.Queue(1)

    def produce():
        time.sleep(4 * PAUSE)  # queue
        batches.put(fixed)

    with in_background(produce, "producer"), in_background(lambda: time.sleep(0.001), "poller"):
        repeat("queue", batches.get)

    def decode(_):
        time.sleep(PAUSE)  # pool

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        repeat("pool", lambda: list(pool.map(decode, range(3))))


def interpreter_problems():
    def tokenize():
        sorted(map(str, range(300_000)))  # gil

    with in_background(tokenize, "tokenizer"):
        repeat("gil")
    kept = [[number] for number in range(500_000)]
    repeat("garbage", gc.collect)
    del kept
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    hogs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(3)]
    repeat("descheduled", lambda: [fixed @ fixed.T for _ in range(20)])
    for hog in hogs:
        hog.kill()
        hog.wait()
    os.sched_setaffinity(0, cpus)

    @torch.compile(backend="eager")  # recompile
    def scale(batch, label):
        return batch * len(label)

    labels = ("x" * number for number in range(100))
    scale(fixed, next(labels))
    repeat("recompile", lambda: scale(fixed, next(labels)))


class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        time.sleep(4 * PAUSE)  # loader, worker
        return fixed[:64]


def data_problems():
    for name, workers in ("loader", 0), ("worker", 1):
        batches = iter(torch.utils.data.DataLoader(Files(), batch_size=None, num_workers=workers))
        next(batches)
        with captured(name):
            for _ in range(4):
                train(next(batches))
        del batches


def evaluate():
    with torch.no_grad():
        until = time.monotonic() + 1
        while time.monotonic() < until:
            model(fixed)  # evaluation


def other_jobs():
    with captured("evaluation"):
        for number in range(2 * STEPS):
            if number == 3:
                evaluate()
            for _ in range(10):
                model(fixed)
            train()

    def closure():
        time.sleep(PAUSE)
        loss = model(fixed)
        loss.backward()
        return loss

    with captured("closure"):
        for _ in range(3):
            optimizer.step(closure)
            sidetrace.step()
    with in_background(lambda: time.sleep(0.01), "monitor"):
        repeat("healthy", lambda: [model(fixed) for _ in range(10)])


if __name__ == "__main__":
    gc.disable()  # or it would be a problem that nobody planted
    train()
    for problems in sys.argv[1:]:
        globals()[problems]()
    os._exit(0)  # its threads may be blocked for good
