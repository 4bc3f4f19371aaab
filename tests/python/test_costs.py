"""GPU time and arithmetic by operator, module and phase."""

import csv
import io

import pytest

from gpu_job import AUTOGRAD, MS, GpuJob, kinds, repeated, shapes
from jobs import cli, cli_json, result_of
from made_traces import span, write

NODE = "autograd::engine::evaluate_function: MmBackward0"
H100 = {"deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]}


def module(job, name):
    return job.inside(f"nn.Module: {name}", "python_function")


def product(job, duration, sequence):
    numbers = {"Sequence number": sequence, "Fwd thread id": 0}
    with job.inside("aten::linear"), job.inside("aten::mm", **numbers, **shapes([[100] * 2] * 2)):
        job.launch("gemm", duration)


def node(job, sequence):
    return job.inside(NODE, **{"Sequence number": sequence, "Fwd thread id": 1})


def two_layers(job):
    """The second is recomputed on autograd's thread, which reuses the first's sequence number."""
    with module(job, "Net_0"):
        with module(job, "Linear_0"):
            product(job, 1 * MS, 10)
        with module(job, "Linear_1"):
            product(job, 2 * MS, 11)
    with job.on_thread(AUTOGRAD):
        with node(job, 11):
            with module(job, "Linear_1"):
                product(job, 2 * MS, 10)
            with node(job, 10):
                product(job, 4 * MS, -1)
        with node(job, 10):
            product(job, 3 * MS, -1)
    with job.inside("Optimizer.step#SGD.step", "user_annotation"):
        job.op("aten::add_", 1 * MS)


def per_step(rows, key):
    return {name: round(row[key] * 250) for name, row in rows.items() if row[key] >= 1e-3}


def test_gpu_time_goes_to_the_operator_module_and_phase_that_launched_it():
    job = repeated(two_layers)
    operators, modules = job.rows("operator"), job.rows("module")
    assert per_step(operators, "device_seconds") == {"aten::mm": 12, "aten::add_": 1}
    assert operators["aten::linear"]["total_device_seconds"] == 0.048
    assert per_step(modules, "device_seconds") == {"Linear_0": 4, "Linear_1": 8, "(no module)": 1}
    assert per_step(modules, "backward_device_seconds") == {
        "Net_0": 9,
        "Linear_0": 3,
        "Linear_1": 6,
    }
    assert (modules["Net_0"]["total_device_seconds"], modules["Net_0"]["flops"]) == (0.048, 4e7)
    assert modules["Linear_1"]["parent"] == "Net_0"
    phases = per_step(job.rows("phase"), "device_seconds")
    assert phases == {"forward": 3, "backward": 9, "optimizer": 1}
    assert "GPU: forward 23%, backward 69%, optimizer 8%" in cli("summary", "t.json").stdout


def test_rates_and_the_share_of_a_known_peak():
    job = GpuJob()
    with job.inside("aten::mm", **shapes([[4096, 1024], [1024, 2048]], "c10::BFloat16")):
        job.launch("gemm", 100)
    row = job.rows("operator", **H100)["aten::mm"]
    assert row["flops"] == 2 * 4096 * 1024 * 2048
    assert row["bytes"] == 2 * (4096 * 1024 + 1024 * 2048 + 4096 * 2048)
    assert row["flops_per_second"] == pytest.approx(row["flops"] / 100e-6)
    assert row["peak_flops_share"] == pytest.approx(row["flops_per_second"] / 989.4e12, rel=1e-4)
    assert job.rows("operator")["aten::mm"]["peak_flops_share"] is None


@pytest.mark.parametrize(
    "sizes", [[], [[3]], [[-2, 3], "x"], [[2**62] * 9] * 20, [[[1, 2]], [[2, 1]]], {"a": 1}]
)
def test_odd_shapes_give_no_error(sizes):
    names = "mm", "addmm", "convolution", "convolution_backward"
    args = {"Input Dims": sizes, "Concrete Inputs": ["[0]", 7, None], "Input type": 3}
    write("t.json", [span(f"aten::{name}", 10 * at, 5, **args) for at, name in enumerate(names)])
    assert len(cli_json("summary", "t.json", "--by", "operator")[0]["rows"]) == len(names)


def counted_by_pytorch():
    import torch
    from torch import nn
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention as attend
    from torch.utils.flop_counter import FlopCounterMode

    import sidetrace
    from sidetrace.torch import profile

    convolutions = nn.Sequential(
        nn.Conv2d(4, 8, 3, stride=2, padding=1, bias=False),
        nn.Conv2d(8, 8, (3, 1), dilation=2, bias=False),
        nn.ConvTranspose2d(8, 6, 3, stride=2, output_padding=1, bias=False),
        nn.Flatten(2),
        nn.Conv1d(6, 2, 5, bias=False),
    )
    linear, query = nn.Linear(32, 16, bias=False), torch.randn(2, 3, 16, 8, requires_grad=True)

    def autocast():
        with torch.autocast("cpu"):
            return linear(torch.randn(5, 7, 32))

    def attention():
        with sdpa_kernel(SDPBackend.MATH):
            return attend(query, query, query)

    def fused():
        return attend(query, query, query)

    cases = {"conv": lambda: convolutions(torch.randn(3, 4, 20, 24)), "autocast": autocast}
    counts = {}
    for name, forward in (cases | {"attention": attention, "fused": fused}).items():
        counter = FlopCounterMode(display=False)  # a dispatch mode, too
        with sidetrace.record(output=f"{name}.json", shapes=True) as capture, counter:
            forward().sum().backward()
        capture.wait()
        counts[name] = counter.get_total_flops()
    with profile(with_flops=True) as profiler, torch.autocast("cpu"):
        torch.mm(torch.ones(10, 10), torch.ones(10, 10))
    return counts, sum(row.flops for row in profiler.key_averages())


def test_flops_equal_those_of_pytorchs_counter_and_count_once():
    counts, of_drop_in = result_of(counted_by_pytorch)
    counts["fused"] = counts["attention"] * 7 // 6  # its backward pass works the scores out again
    for name, count in counts.items():
        (summary,) = cli_json("summary", f"{name}.json", "--by", "operator")
        assert sum(row["flops"] or 0 for row in summary["rows"]) == count > 0, name
    assert of_drop_in == 2000


def with_modules():
    import torch

    import sidetrace

    model = torch.nn.Sequential(torch.nn.Linear(8, 16, False), torch.nn.Linear(16, 4, False))
    with sidetrace.record(output="t.json", shapes=True, stacks=True) as capture:
        model(torch.ones(5, 8)).sum().backward()
    return capture.wait().outcome


def test_a_real_backward_pass_goes_to_its_modules():
    assert result_of(with_modules) == "complete"
    rows = cli_json("summary", "t.json", "--by", "module")[0]["rows"]
    first, second = 2 * 2 * 5 * 8 * 16, 3 * 2 * 5 * 16 * 4
    expected = {"Sequential_0": first + second, "Linear_0": first, "Linear_1": second}
    assert {row["name"]: row["flops"] for row in rows} == expected


def test_many_elementwise_kernels_are_a_finding():
    def body(job):
        job.op("aten::mm", 10 * MS)
        job.op("aten::mul", 20 * MS, "void at::native::elementwise_kernel<128, 4>(int)")

    assert kinds(repeated(body).summary()) == ["elementwise_kernels"]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("_ZN2at6native6kernelILi4EfEEviPT0_", "kernel<4, float>"),
        ("_Z4stepPf.kd", "step"),
        ("void (anonymous namespace)::sum<c10::Half, a::b<int> >(c10::Half*)", "sum<Half, b<int>>"),
        ("std::enable_if<((8)>(0)), void>::type vllm::norm<8>(int)", "vllm::norm<8>"),
        ("ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)", "ncclDevKernel_Generic"),
        ("Memcpy HtoD (Pinned -> Device)", "Memcpy HtoD (Pinned -> Device)"),
        ("_Zbroken", "_Zbroken"),
    ],
)
def test_kernel_names_are_short_for_people_and_whole_for_programs(name, shown):
    write("t.json", [span(name, 0, 5, "kernel", 0, 7)])
    assert f"  {shown}\nTOTAL %" in cli("summary", "t.json").stdout
    assert cli_json("summary", "t.json")[0]["kernels"][0]["name"] == name


@pytest.mark.parametrize(
    "view", ["phase", "operator", "module", "idle", "gap", "collective", "critical-path"]
)
def test_each_view_has_the_same_rows_as_csv_and_keeps_names_as_text(view):
    def body(job):
        two_layers(job)
        with module(job, "=x\x1b[2J"), job.inside("=x\x1b[2J"):
            job.now += 30 * MS
            job.collective("=x\x1b[2J", [0, 1], job.now + MS)

    rows = repeated(body).summary("--by", view)["rows"]
    table = list(
        csv.DictReader(io.StringIO(cli("summary", "t.json", "--by", view, "--csv").stdout))
    )
    assert len(table) == len(rows) > 0
    for row, flat in zip(rows, table, strict=True):
        numbers = {key: value for key, value in row.items() if isinstance(value, int | float)}
        assert {key: float(flat[key]) for key in numbers} == pytest.approx(numbers)
        assert not any(cell.startswith("=") for cell in flat.values())
    assert "\x1b" not in cli("summary", "t.json", "--by", view).stdout


@pytest.mark.parametrize(
    ("view", "words"),
    [("module", "--stacks"), ("idle", "No work on a GPU"), ("collective", "No c")],
)
def test_an_empty_view_says_why(view, words):
    assert words in cli("summary", write("t.json", [span("a", 0, 5)]), "--by", view).stdout


def test_flash_attns_causal_mask_lets_a_few_queries_see_nearly_all_keys():
    sizes = [[1, 128, 8, 64], [1, 4096, 8, 64], [1, 4096, 8, 64], [], [], []]
    args = {"Input Dims": sizes, "Concrete Inputs": [""] * 5 + ["True"]}
    write("t.json", [span("flash_attn::_flash_attn_forward", 0, 5, **args)])
    (row,) = cli_json("summary", "t.json", "--by", "operator")[0]["rows"]
    assert row["flops"] == 4 * 8 * 64 * (128 * 4096 - 128 * 128 // 2)
