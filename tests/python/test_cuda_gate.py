"""The real CUPTI crashes a job that is inside a launch or a callback as it is switched off."""

import pytest

from jobs import result_of

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.mark.parametrize("function", ["cudaMemsetAsync", "cudaMemcpyAsync"])
@pytest.mark.parametrize("ending", ["stop", "toggle"])
def test_tracing_goes_off_only_once_a_launch_has_returned(function, ending):
    def job(function, ending):
        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda()
        capture = sidetrace.capture(output="t.json")
        capture.wait_for("collect")
        correlation = cuda.enter(function)
        sidetrace.toggle(False, "gpu") if ending == "toggle" else capture.stop()
        calls = cuda.state.calls  # until the pump has tried several times
        wait_until(lambda: cuda.state.calls > calls + 10 or not cuda.state.kinds)
        cuda.exit(function, correlation, result=1)
        return cuda.finish(capture).outcome, cuda.state.kinds, cuda.state.unsafe_disables

    assert result_of(job, function, ending) == ["complete", 0, 0]


def test_threads_that_launch_without_a_pause_are_never_inside():
    def job():
        import threading

        import sidetrace
        from fake_cuda import KERNEL, Cuda, work

        cuda, must_end = Cuda(), threading.Event()

        def launch():
            while not must_end.is_set():
                cuda.repeat("cudaLaunchKernel", [work(KERNEL, "k", end_ns=1)], 100)

        threads = [threading.Thread(target=launch) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(50):
            sidetrace.capture(duration="1ms", output="t.sidetrace").wait()
        must_end.set()
        return cuda.state.kept > 0, cuda.state.kinds, cuda.state.unsafe_disables

    assert result_of(job) == [True, 0, 0]


@pytest.mark.parametrize(("function", "is_unsafe"), [("Memcpy", True), ("Synchronize", False)])
def test_a_call_that_never_returns_does_not_keep_the_capture_from_ending(function, is_unsafe):
    def job(word):
        import sidetrace
        from fake_cuda import Cuda

        cuda = Cuda()
        with sidetrace.record(output="t.json") as capture:
            cuda.enter(next(name for name in cuda.functions if word in name))
        return capture.wait().outcome, cuda.state.kinds, cuda.state.unsafe_disables > 0

    assert result_of(job, function) == ["complete", 0, is_unsafe]


def test_it_does_not_unsubscribe_while_a_callback_runs():
    def job():
        import threading
        import time

        import sidetrace
        from fake_cuda import Cuda, wait_until

        cuda = Cuda(holds_callbacks=1)
        with sidetrace.record(output="t.json") as capture:
            threading.Thread(target=cuda.call, args=["cudaMalloc"]).start()
            wait_until(lambda: cuda.state.holds_callbacks == 2)
        wait_until(lambda: cuda.state.callbacks == 0)
        time.sleep(0.1)  # in which it must not happen; the fake would abort
        cuda.state.holds_callbacks = 0
        return capture.wait().outcome, cuda.state.is_subscribed

    assert result_of(job) == ["complete", 0]


def test_calls_that_always_overlap_are_held_apart():
    def job():
        import threading
        import time

        import sidetrace
        from fake_cuda import Cuda

        cuda, latest = Cuda(), [None]

        def copy():
            while not capture.report.outcome:
                correlation = latest[0] = cuda.enter("cudaMemcpyAsync")
                deadline = time.monotonic() + 0.002  # it leaves once another is inside, or is held
                while latest[0] == correlation and time.monotonic() < deadline:
                    time.sleep(0)
                cuda.exit("cudaMemcpyAsync", correlation)

        with sidetrace.record(output="t.sidetrace") as capture:
            for _ in range(3):
                threading.Thread(target=copy).start()
        return capture.wait().outcome, cuda.state.kinds, cuda.state.unsafe_disables

    assert result_of(job) == ["complete", 0, 0]
