"""The checks of test_drop_in.py. They share a process, since importing PyTorch takes seconds."""

import contextlib
import inspect
import itertools
import json
import os
import pickle
import re
import sys
import threading
import traceback
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import sidetrace
import sidetrace.torch as ours
from jobs import wait_until
from sidetrace.torch import ProfilerAction, ProfilerActivity, record_function
from traces import load

CPU = [ProfilerActivity.CPU]
VERBOSE = torch._C._profiler._ExperimentalConfig(verbose=True)
MODEL = torch.nn.Sequential(
    torch.nn.Conv2d(3, 4, 3),
    torch.nn.BatchNorm2d(4),
    torch.nn.ReLU(),
    torch.nn.Flatten(),
    torch.nn.Linear(144, 16),
    torch.nn.Linear(16, 2),
)
OPTIMIZER = torch.optim.SGD(MODEL.parameters(), lr=0.01)
# Older releases find an operator's allocations by times that a float has rounded.
MEMORY = ("cpu_memory_usage", "self_cpu_memory_usage") if torch.__version__ >= "2.11" else ()


def takes(function, name):
    """Older releases of PyTorch lack some arguments."""
    return name in inspect.signature(function).parameters


def accumulating(module):
    """A profiler without the argument always keeps the events of earlier cycles."""
    return {"acc_events": True} if takes(module.profile, "acc_events") else {}


def train():
    with record_function("forward"):
        loss = MODEL(torch.ones(2, 3, 8, 8)).sum()
    loss.backward()
    OPTIMIZER.step()
    OPTIMIZER.zero_grad()


def trained(module, **options):
    with module.profile(activities=CPU, **options) as profiler:
        for _ in range(5):
            train()
            profiler.step()
    return profiler


def work(profiler, steps):
    for step in range(steps):
        with record_function(f"work {step}"):
            torch.ones(1)
        profiler.step()


def annotations(profiler):
    return [row.key for row in profiler.key_averages() if row.key.startswith("work")]


def figures(rows, *names):
    return {
        (row.key, str(row.input_shapes or "")): [getattr(row, name) for name in names]
        for row in rows
    }


def with_todays_units(table):
    """Older releases write bytes as b, Kb and Mb."""
    return re.sub(r"(\d [KMG]?)b\b", r"\1B", table)


def read_as_ours(path, has_memory=False):
    """Our results for any file."""
    window = SimpleNamespace(path=lambda: path)
    return ours._results.Results((window,), True, has_memory, None)


def check_analysis_is_loaded_only_on_use():
    profiler = trained(ours)
    assert "sidetrace._analysis" not in sys.modules
    profiler.key_averages()
    assert "sidetrace._analysis" in sys.modules


def check_schedules_equal_torchs():
    names = ("wait", "warmup", "active", "repeat", "skip_first", "skip_first_wait")
    for values in itertools.product((0, 2), (1, 2), (1, 3), (0, 1, 2), (0, 3), (0, 1)):
        options = dict(zip(names, values, strict=True))
        if not takes(torch.profiler.schedule, "skip_first_wait"):
            del options["skip_first_wait"]
        mine, theirs = ours.schedule(**options), torch.profiler.schedule(**options)
        assert list(map(mine, range(30))) == list(map(theirs, range(30))), options


def check_rows_and_counts_equal_torchs():
    for plan in (None, ours.schedule(wait=0, warmup=1, active=1, repeat=2)):
        mine, theirs = (
            trained(module, schedule=plan, **accumulating(module))
            for module in (ours, torch.profiler)
        )
        assert figures(mine.key_averages(), "count") == figures(theirs.key_averages(), "count")
        trees = [
            [(each.name, [child.name for child in each.cpu_children]) for each in result.events()]
            for result in (mine, theirs)
        ]
        assert len(trees[0]) > 200
        assert trees[0] == trees[1]


def check_shapes_flops_and_memory_equal_torchs():
    options = {"record_shapes": True, "with_flops": True, "profile_memory": True}
    mine, theirs = (trained(module, **options) for module in (ours, torch.profiler))
    names = ("count", "flops", *MEMORY)
    for by_shape in (False, True):
        rows = [figures(each.key_averages(by_shape), *names) for each in (mine, theirs)]
        different = {key for key in rows[0] | rows[1] if rows[0].get(key) != rows[1].get(key)}
        assert not different, [(key, rows[0].get(key), rows[1].get(key)) for key in different]
    table = mine.key_averages(group_by_input_shape=True).table(sort_by="self_cpu_memory_usage")
    assert all(title in table for title in ("Self CPU Mem", "Input Shapes", "FLOPs"))


def check_figures_and_tables_equal_torchs_for_its_own_trace():
    plan = ours.schedule(wait=1, warmup=1, active=3)
    theirs = trained(torch.profiler, schedule=plan, record_shapes=True, profile_memory=True)
    theirs.export_chrome_trace("theirs.json")
    results = read_as_ours("theirs.json", has_memory=True)
    names = ("count", "cpu_time_total", "self_cpu_time_total", "cpu_time", *MEMORY)
    for by_shape in (False, True):
        expected = theirs.key_averages(by_shape)
        rows = results.averages(by_shape, 0, False, False)
        assert figures(rows, *names) == {
            key: pytest.approx(values, abs=1e-3)
            for key, values in figures(expected, *names).items()
        }
        # Its own rows, so that no figure is rounded the other way.
        same = type(rows)(expected, results)
        unit = {"time_unit": "ms"} if takes(expected.table, "time_unit") else {}
        for options in (
            {},
            {"sort_by": "cpu_time_total", "row_limit": 10, "header": "top"},
            {"sort_by": "self_cuda_time_total", "row_limit": -1} | unit,
            {"sort_by": "cpu_memory_usage", "max_name_column_width": 20},
        ):
            assert same.table(**options) == with_todays_units(expected.table(**options))
        assert rows.total_average().count == expected.total_average().count


def check_inputs_equal_torchs():
    def inputs(module, record_shapes):
        x = torch.ones(2, 6)
        with module.profile(activities=CPU, record_shapes=record_shapes) as profiler:
            train()
            x.as_strided([4, 3], [1, 4]).clamp(-float("inf"), 0.1).sum([], keepdim=True)
            torch.full([2], 1 - 2.5j), torch.full([], 2.0), torch.full([1], 2**62 + 1)
        return profiler.events()

    for record_shapes in (False, True):
        mine, theirs = (inputs(module, record_shapes) for module in (ours, torch.profiler))
        names = ("concrete_inputs", "kwinputs", "input_dtypes")
        names += ("structured_input_shapes", "structured_input_strides")
        for name in filter(lambda name: hasattr(theirs[0], name), names):
            for left, right in zip(mine, theirs, strict=True):
                values = [repr(getattr(event, name)) for event in (left, right)]  # 1 is not True
                assert values[0] == values[1], (left.name, name, values)
    assert [None, [4, 3], [1, 4], None] in [event.concrete_inputs for event in mine]


def check_keywords_are_an_operators_other_arguments():
    keywords = {"stream": 0, "grid": 'a "b"', "scale": 0.5, "on": True, "sizes": [1, 2]}
    own = {"External id": 1, "Sequence number": 2, "Fwd thread id": 0, "Input Dims": [[4]]}
    spans = [
        ("cpu_op", own | keywords),
        ("cpu_op", own | {"Collective name": "allreduce", "dtype": "Float"}),
        ("user_annotation", keywords),
        ("kernel", {"stream": 7}),
    ]
    events = [
        {"ph": "X", "cat": category, "name": "a", "pid": 7, "tid": 1, "ts": 2 * at, "dur": 1}
        | {"args": arguments}
        for at, (category, arguments) in enumerate(spans)
    ]
    Path("keywords.json").write_text(json.dumps(events))
    found = [event.kwinputs for event in read_as_ours("keywords.json").events()]
    assert found == [keywords, {}, {}, {}]


def check_device_time_follows_external_ids():
    def span(category, name, start, length, number, pid=7):
        place = {"pid": pid, "tid": 1, "ts": start, "dur": length}
        return {"ph": "X", "cat": category, "name": name, "args": {"External id": number}} | place

    allocation = {"ph": "i", "name": "[memory]", "pid": 7, "tid": 1, "ts": 11}
    events = [
        span("kernel", "gemm", 50, 300, 2, pid=0),
        span("gpu_memcpy", "copy", 400, 40, 1, pid=0),
        span("gpu_user_annotation", "block", 50, 390, 1, pid=0),
        span("cpu_op", "in a child", 0, 5, 2, pid=6),
        span("user_annotation", "block", 0, 100, 1),
        span("cpu_op", "mm", 10, 30, 2),
        span("cuda_runtime", "launch", 20, 10, 2),
        allocation | {"args": {"Bytes": 2048, "Device Type": 1}},
    ]
    Path("gpu.json").write_text(json.dumps(events))
    results = read_as_ours("gpu.json", has_memory=True)
    rows = results.averages(False, 0, False, False)
    names = ("self_cpu_time_total", "device_time_total", "self_device_time_total")
    on_host = (row for row in rows if row.device_type == ours.DeviceType.CPU)
    assert figures(on_host, *names, "device_memory_usage", "self_device_memory_usage") == {
        ("block", ""): [70, 340, 40, 2048, 0],
        ("mm", ""): [20, 300, 300, 2048, 2048],
        ("launch", ""): [10, 0, 0, 0, 0],
        ("in a child", ""): [5, 0, 0, 0, 0],
    }
    table = rows.table(sort_by="cuda_time_total")
    assert table.endswith("Self CUDA time total: 340.000us\n")
    assert "Self CUDA Mem" in table
    assert [each.kernels for each in results.events() if each.name == "mm"] == [[("gemm", 0, 300)]]


def check_stacks_group_and_export():
    def first():
        return torch.ones(64, 64, requires_grad=True).tanh()

    def second():
        return torch.ones(64, 64).tanh()

    with ours.profile(activities=CPU, with_stack=True, experimental_config=VERBOSE) as profiler:
        second(), second(), first().sum().backward()
    rows = profiler.key_averages(group_by_stack_n=2)
    callers = [(row.key, row.stack[1].split()[-1], row.count) for row in rows if row.stack[1:]]
    assert {("aten::tanh", "first", 1), ("aten::tanh", "second", 2)} <= set(callers), callers
    assert ("aten::tanh_backward", "first", 1) in callers
    assert "Source Location" in rows.table(sort_by="self_cpu_time_total", row_limit=2)
    assert not any(row.is_python_function for row in rows)
    with_python = profiler.key_averages(include_python_functions=True)
    assert [row.count for row in with_python if row.key.endswith(": second")] == [2]
    profiler.export_stacks("stacks.txt", "self_cpu_time_total")
    lines = [line.split(" ") for line in Path("stacks.txt").read_text().splitlines()]
    assert all(int(microseconds) > 0 for _, microseconds in lines)
    assert any(stack.split(";")[-2].endswith("second") for stack, _ in lines)


def check_a_tutorials_loop_with_every_detail():
    details = {"record_shapes": True, "profile_memory": True, "with_stack": True}
    profiler = ours.profile(
        activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA],
        schedule=ours.schedule(wait=1, warmup=1, active=3, repeat=1),
        on_trace_ready=ours.tensorboard_trace_handler("./log/model"),
        **details,
    )
    profiler.start()
    for _ in range(6):
        profiler.step()
        train()
    profiler.stop()
    rows = profiler.key_averages(group_by_input_shape=True, group_by_stack_n=5)
    (convolution,) = (row for row in rows if row.key == "aten::conv2d")
    assert (convolution.count, convolution.input_shapes[0]) == (3, [2, 3, 8, 8])
    assert convolution.cpu_memory_usage > 0
    assert "nn.Module: Conv2d" in " ".join(convolution.stack)
    assert "ProfilerStep*" in rows.table(sort_by="self_cuda_time_total", row_limit=-1)
    (trace,) = map(load, Path("log/model").iterdir())
    assert trace.steps() == [2, 3, 4]
    assert all(trace.json[name] == 1 for name in details)


def check_windows_are_exact():
    def irregular(step):
        actions = {
            1: "WARMUP",
            2: "WARMUP",
            3: "RECORD",
            4: "RECORD_AND_SAVE",
            5: "RECORD_AND_SAVE",
        }
        return ProfilerAction[actions.get(step, "NONE")]

    for number, (plan, windows) in enumerate(
        [
            (ours.schedule(wait=1, warmup=1, active=2, repeat=2), [[2, 3], [6, 7]]),
            (ours.schedule(wait=0, warmup=0, active=3), [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
            (irregular, [[3, 4], [5]]),
        ]
    ):
        handler = ours.tensorboard_trace_handler(f"log{number}", "me", use_gzip=number == 1)
        with ours.profile(schedule=plan, on_trace_ready=handler) as profiler:
            for step in range(9):
                with record_function(f"work {step}"):
                    OPTIMIZER.step()
                profiler.step()
        profiler.wait_for_exports()
        traces = [load(path) for path in sorted(Path(f"log{number}").glob("me.*.pt.trace.json*"))]
        assert [trace.steps() for trace in traces[: len(windows)]] == windows
        for trace, steps in zip(traces, windows, strict=False):
            names = [name for name in trace.names() if name.startswith("work")]
            assert names == [f"work {step}" for step in steps]
            assert trace.report["outcome"] == "complete"
    assert annotations(profiler) == ["work 5"]
    profiler.export_chrome_trace("copy.json.gz")
    assert load("copy.json.gz").steps() == [5]


def check_handlers_see_their_cycles():
    def handle(profiler):
        gate.wait()
        seen.append((profiler.step_num, annotations(profiler)))
        profiler.export_chrome_trace(f"trace_{profiler.step_num}.gz")

    gate = threading.Event()
    plan = ours.schedule(wait=1, warmup=1, active=1, repeat=2)
    for handler in (ours.in_background(handle), handle):
        seen = []
        with ours.profile(schedule=plan, on_trace_ready=handler) as profiler:
            work(profiler, 8)
        gate.set()  # stepping would never get here if it waited for the handler
        profiler.wait_for_exports()
        assert seen == [(3, ["work 2"]), (6, ["work 5"])]
        assert load("trace_6.gz").steps() == [5]


def check_stepping_waits_only_for_sources():
    def forbidden(*arguments):
        raise AssertionError("the stepping thread waited for a trace")

    handler = ours.tensorboard_trace_handler("unwaited")
    plan = ours.schedule(wait=0, warmup=1, active=1, repeat=3)
    wait_for = sidetrace.Capture.wait_for
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sidetrace._analysis, "convert", forbidden)
        patch.setattr(
            sidetrace.Capture,
            "wait_for",
            lambda self, stage, *rest: wait_for(self, stage) if stage == "ready" else forbidden(),
        )
        with ours.profile(schedule=plan, on_trace_ready=handler) as profiler:
            work(profiler, 6)
    profiler.wait_for_exports()
    assert len(os.listdir("unwaited")) == 3


def check_reuse_and_stopping():
    profiler = ours.profile(schedule=ours.schedule(wait=0, warmup=1, active=5, repeat=1))
    for steps, names in ((2, ["work 1"]), (3, ["work 1", "work 2"])):
        profiler.start()
        with pytest.raises(RuntimeError, match="already"):
            profiler.start()
        work(profiler, steps)
        stopper = threading.Thread(target=profiler.stop)
        stopper.start()
        stopper.join()
        work(profiler, 5)
        profiler.stop()
        assert annotations(profiler) == names
    with profiler:
        pass  # it ends in its warm-up
    with pytest.raises(RuntimeError, match="not finished"):
        profiler.events()


def check_toggles():
    with ours.profile(activities=CPU) as profiler:
        torch.ones(1)
        profiler.toggle_collection_dynamic(False, CPU)
        torch.zeros(1)
        profiler.toggle_collection_dynamic(True, CPU)
        torch.eye(1)
    outermost = [event.name for event in profiler.events() if not event.cpu_parent]
    assert outermost == ["aten::ones", "aten::eye"]
    table = profiler.key_averages().table(top_level_events_only=True)
    assert "aten::eye" in table
    assert "aten::fill_" not in table


def check_metadata():
    text = 'C:\\new\t"x" 模型 🙂'
    profiler = ours.profile(record_shapes=True, with_flops=True)
    profiler.preset_metadata_json("always", "true")
    profiler.add_metadata("early", text)
    with profiler:
        profiler.add_metadata_json("run", "1")
        profiler.add_metadata_json("run", '{\n"名": [1.5, null]}')
        profiler.add_metadata("long", "x" * 500_000)
        for bad in ("{", "NaN", "1 2", "", '"\\é"', "[" * 300 + "]" * 300, "1" + " " * 2**20):
            with pytest.raises(ValueError, match="metadata 'bad'"):
                profiler.add_metadata_json("bad", bad)
        with pytest.raises(ValueError, match="traceEvents"):
            profiler.add_metadata("traceEvents", "mine")
    profiler.export_chrome_trace("first.json")
    with profiler:
        pass
    profiler.export_chrome_trace("second.json")
    first, second = load("first.json"), load("second.json")
    assert (first.json["early"], first.json["run"]) == (text, {"名": [1.5, None]})
    assert first.text.count('"run"') == 1
    assert len(first.json["long"]) == 500_000
    assert first.json.keys() - second.json.keys() == {"early", "run", "long"}
    keys = ("always", "record_shapes", "with_flops", "with_stack", "bad")
    assert [second.json.get(key) for key in keys] == [True, 1, 1, None, None]


def check_results_and_an_unstarted_profiler_pickle():
    profiler = trained(ours, record_shapes=True, with_stack=True, profile_memory=True)
    for rows in (profiler.key_averages(), profiler.events()):
        assert pickle.loads(pickle.dumps(rows)).table() == rows.table()
    events = pickle.loads(pickle.dumps(profiler.events()))
    assert all(child.cpu_parent is event for event in events for child in event.cpu_children)
    with pytest.raises(RuntimeError, match="pickled"):
        events.key_averages()
    plan = ours.schedule(wait=1, warmup=0, active=1)
    with pickle.loads(pickle.dumps(ours.profile(schedule=plan))) as copied:
        copied.step()
        train()
        with pytest.raises(TypeError, match="running"):
            pickle.dumps(copied)
    assert "aten::conv2d" in {row.key for row in copied.key_averages()}


def check_the_attributes_that_frameworks_read():
    assert (ours.profile().profiler, ours.profile().get_trace_id()) == (None, None)
    with pytest.warns(RuntimeWarning, match="with_modules"):
        profiler = trained(ours, with_modules=True)
    profiler.events().export_chrome_trace("events.json")
    assert load("events.json").json["trace_id"] == profiler.get_trace_id()
    assert profiler.profiler.function_events == profiler.events()
    assert profiler.profiler.key_averages().table() == profiler.key_averages().table()
    row = profiler.key_averages()[0]
    assert row.cpu_time_total_str == torch.autograd.profiler_util._format_time(row.cpu_time_total)


def check_an_execution_trace_observer_follows_the_cycles():
    observer = torch.profiler.ExecutionTraceObserver().register_callback("et.json")
    plan = ours.schedule(wait=1, warmup=1, active=2, repeat=1)
    trained(ours, schedule=plan, execution_trace_observer=observer)
    nodes = json.loads(Path("et.json").read_text())["nodes"]
    assert [node["name"] for node in nodes].count("aten::conv2d") == 2


def check_a_resumed_run_sets_the_step_after_entering():
    def saved_steps(module):
        saved = []
        plan = module.schedule(wait=2, warmup=1, active=2)

        def handler(profiler):
            names = (event.name for event in profiler.events())
            saved.append((profiler.step_num, sum(name == "aten::conv2d" for name in names)))

        with module.profile(activities=CPU, schedule=plan, on_trace_ready=handler) as profiler:
            profiler.step_num = 101
            for _ in range(10):
                train()
                profiler.step()
        return saved

    assert saved_steps(ours) == [(105, 2), (110, 2)]
    in_second = 2 if accumulating(torch.profiler) else 4
    assert saved_steps(torch.profiler) == [(105, 2), (110, in_second)]


def check_annotations_behind_pytorchs_flags():
    def flags():
        return torch.autograd._profiler_enabled(), torch.autograd.profiler._is_profiler_enabled

    def names(module):
        with module.profile(activities=CPU) as profiler:
            with torch._C._profiler._RecordFunctionFast("fast"):
                torch.ones(2)
            assert flags() == (True, True)
        (fast,) = (event for event in profiler.events() if event.name == "fast")
        return [child.name for child in fast.cpu_children]

    assert names(ours) == ["aten::ones"]
    assert flags() == (False, False)  # by now the capture has ended
    assert names(torch.profiler) == ["aten::ones"]


def check_the_flag_is_off_as_soon_as_a_cycle_ends():
    flags = vars(torch.autograd.profiler)
    for _ in range(20):
        with ours.profile(activities=CPU):
            assert flags["_is_profiler_enabled"]
        assert not flags["_is_profiler_enabled"]
    with torch.profiler.profile(activities=CPU):
        with ours.profile(activities=CPU):
            pass
        assert flags["_is_profiler_enabled"]
    with ours.profile(schedule=ours.schedule(wait=0, warmup=0, active=1)) as profiler:
        for _ in range(5):
            profiler.step()
            wait_until(lambda: flags["_is_profiler_enabled"])


def check_a_replaced_profiler_is_ignored_in_a_compiled_graph():
    from sidetrace.torch._replace import replace_torch_profiler

    @torch.compile(fullgraph=True, backend="eager")
    def double(x):
        with torch.profiler.profile(record_shapes=True):
            return x * 2

    original = torch.profiler.profile
    try:
        replace_torch_profiler()
        assert double(torch.ones(1)).item() == 2
    finally:
        torch.profiler.profile = original


def check_a_capture_beside_torch_profiler_leaves_its_flag_and_shows_a_range_once():
    with torch.profiler.profile(activities=CPU) as theirs:
        with sidetrace.record(output="beside.json") as capture:  # noqa: SIM117
            with torch._C._profiler._RecordFunctionFast("fast"):
                pass
        capture.wait()
        assert torch.autograd.profiler._is_profiler_enabled
    assert not torch.autograd.profiler._is_profiler_enabled
    assert len(load("beside.json").spans("fast")) == 1
    assert [event.name for event in theirs.events()] == ["fast"]


def check_torch_profiler_may_start_inside_a_range_that_only_our_flag_let_in():
    theirs = torch.profiler.profile(activities=CPU)
    with sidetrace.record(output="inside.json") as capture:  # noqa: SIM117
        with torch._C._profiler._RecordFunctionFast("fast"):
            theirs.start()
    theirs.stop()
    capture.wait()
    assert len(load("inside.json").spans("fast")) == 1


def check_what_is_unsupported_is_refused_by_name():
    for name, value in {
        "experimental_config": type(VERBOSE)(enable_cuda_sync_events=True),
        "custom_trace_id_callback": str,
        "post_processing_timeout_s": 0,
        "activities": [ProfilerActivity.XPU],
        "schedule": lambda step: "record",
    }.items():
        with pytest.raises(ValueError, match=name):
            ours.profile(**{name: value})
    profiler = trained(ours)
    for name, call in {
        "group_by_overload_name": lambda: profiler.key_averages(group_by_overload_name=True),
        "sort_by": lambda: profiler.key_averages().table(sort_by="speed"),
        "with_stack": lambda: profiler.export_stacks("stacks.txt"),
        "zst": lambda: profiler.export_chrome_trace("t.json.zst"),
        "active": lambda: ours.schedule(wait=1, warmup=1, active=0),
    }.items():
        with pytest.raises(ValueError, match=name):
            call()


def check_failures_raise_or_warn():
    Path("file").touch()
    with pytest.raises(OSError, match="file"):
        trained(ours).export_chrome_trace("file/t.json")
    plan = ours.schedule(wait=1, warmup=0, active=2)
    with ours.profile(schedule=plan) as profiler:
        with sidetrace.record(output="other.json") as other:
            with pytest.raises(sidetrace.CaptureError, match="busy"):
                ours.profile().start()
            with pytest.warns(RuntimeWarning, match="busy"):
                work(profiler, 1)
        with pytest.raises(sidetrace.CaptureError, match="busy"):
            profiler.key_averages()
        work(profiler, 5)
    assert annotations(profiler) == ["work 3", "work 4"]
    assert other.wait().outcome == "complete"
    failing = ours.in_background(lambda profiler: 1 / 0)
    with contextlib.redirect_stderr(None), pytest.raises(ZeroDivisionError):
        trained(ours, on_trace_ready=failing).wait_for_exports()


def leave_work_for_exit():
    is_exiting = threading.Event()
    threading._register_atexit(is_exiting.set)  # atexit runs only after threads have ended

    def export(profiler):
        is_exiting.wait()
        profiler.export_chrome_trace("handled_at_exit.json")

    for handler in (ours.in_background(export), ours.tensorboard_trace_handler("at_exit")):
        with ours.profile(on_trace_ready=handler) as profiler:
            work(profiler, 1)


def failure_of(check):
    try:
        check()
    except BaseException:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    warnings.filterwarnings("error", "sidetrace")
    train()
    checks = {name: each for name, each in globals().items() if name.startswith("check_")}
    failures = {name: failure_of(check) for name, check in checks.items()}
    Path("failures.json").write_text(json.dumps(failures))
    leave_work_for_exit()
