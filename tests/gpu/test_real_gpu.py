"""For a real GPU, NVIDIA's or AMD's, with torch.profiler as the oracle. `make test-gpu` runs it.

It needs only PyTorch. Each job is a process of its own, since CUPTI serves one tool at a time.
"""

import os
import statistics
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

from jobs import result_of
from traces import Trace, load, start, verdict

COMPLETE = ("complete", "done", None)
WORK = ("kernel", "gpu_memcpy", "gpu_memset")


def job(case):
    import time

    import sidetrace  # before torch, as under `sidetrace run`

    torch = __import__("torch")
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(16, 128, 512)
    vector = torch.ones(1024, device="cuda")

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.profiler.record_function("forward"):
                loss = model(batch.cuda()).square().mean()
            loss.backward()
            optimizer.step()

    def finish(capture):
        while capture.report.outcome is None:
            train(1)
        return capture.wait()

    def recorded(action, output="t.json", **request):
        with sidetrace.record(output=output, **request) as capture:
            action()
        return finish(capture)

    def theirs():
        with torch.profiler.profile() as profile:
            train(3)
            torch.cuda.synchronize()
        profile.export_chrome_trace("theirs.json")
        return True

    def ours():
        return recorded(lambda: train(3))

    def toggles():
        def action():
            for _ in range(20):
                vector.sin()
                with sidetrace.paused("gpu"):
                    vector.cos()
                    time.sleep(0.1)

        return recorded(action)

    def tiny_buffer():
        return recorded(lambda: train(50), buffer_size="64KiB")

    def graphs():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            vector.sin().cos()
        return [recorded(graph.replay, f"{number}.json") for number in range(3)]

    def busy_device():
        with sidetrace.record(output="t.json") as capture:
            torch.cuda._sleep(2 * 10**9)
        return not torch.cuda.current_stream().query(), finish(capture)

    def launch_times():
        def sample():
            torch.cuda.synchronize()
            began = time.perf_counter()
            train(5)
            for _ in range(2000):
                vector.neg()
            torch.cuda.synchronize()
            return time.perf_counter() - began

        before = [sample() for _ in range(20)]
        report = ours()
        return before, [sample() for _ in range(20)], report

    train(5)
    vector.sin().cos()
    torch.cuda.synchronize()
    return locals()[case]()


def kernels_with(word, path="t.json"):
    return [span for span in load(path).spans(category="kernel") if word in span["name"]]


class RealGpu(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(directory.name)
        os.environ["SIDETRACE_DIR"] = directory.name

    def test_names_counts_and_times_equal_torch_profilers(self):
        report = result_of(job, "ours")
        assert verdict(report) == COMPLETE, report
        result_of(job, "theirs")
        ours, theirs = load("t.json"), Trace("theirs.json")
        for category in WORK:
            our, their = (trace.spans(category=category) for trace in (ours, theirs))
            assert Counter(s["name"] for s in our) == Counter(s["name"] for s in their), category
        our, their = (sum(s["dur"] for s in t.spans(category="kernel")) for t in (ours, theirs))
        print(f"kernel time: {our} us here, {their} us in torch.profiler")
        assert our > 0 < their
        assert abs(our / their - 1) < 0.1

    def test_each_kernel_follows_its_call_and_names_its_operator(self):
        result_of(job, "ours")
        trace = load("t.json")
        calls = trace.spans(category="cuda_runtime") + trace.spans(category="cuda_driver")
        began = {call["args"]["correlation"]: start(call) for call in calls}
        operators = {span["args"]["External id"] for span in trace.spans(category="cpu_op")}
        assert trace.spans("forward", "gpu_user_annotation")
        assert trace.json["deviceProperties"]
        for kernel in trace.spans(category="kernel"):
            assert began[kernel["args"]["correlation"]] < start(kernel), kernel
            assert kernel["args"]["External id"] in operators, kernel

    def test_toggles_are_exact(self):
        report = result_of(job, "toggles")
        assert verdict(report) == COMPLETE, report
        assert (len(kernels_with("sin_kernel")), kernels_with("cos_kernel")) == (20, [])
        assert max(span["dur"] for span in kernels_with("sin_kernel")) < 10_000

    def test_a_tiny_buffer_gives_a_valid_trace(self):
        report = result_of(job, "tiny_buffer")
        assert verdict(report) == ("truncated", "collect", "buffer_full"), report
        assert load("t.json").recorded()

    def test_a_graph_made_earlier_shows_in_repeated_captures(self):
        for number, report in enumerate(result_of(job, "graphs")):
            assert verdict(report) == COMPLETE, report
            assert len(kernels_with("", f"{number}.json")) == 2

    def test_stop_does_not_synchronise_and_running_work_is_awaited(self):
        was_still_running, report = result_of(job, "busy_device")
        assert was_still_running
        assert verdict(report) == COMPLETE, report
        assert kernels_with("spin")[0]["dur"] > 100_000

    def test_steps_are_as_fast_after_a_capture_as_before(self):
        before, after, report = result_of(job, "launch_times")
        ratio = statistics.median(after) / statistics.median(before)
        print(f"step time after a capture: {ratio:.3f} times that before; {report['sources']}")
        stays = any(source["reason"] == "attached" for source in report["sources"].values())
        assert stays or ratio < 1.05


if __name__ == "__main__":
    if not __import__("torch").cuda.is_available():
        sys.exit("make test-gpu needs a GPU that PyTorch can use, and there is none")
    unittest.main(verbosity=2)
