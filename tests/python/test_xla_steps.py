"""Which of an XLA job's functions and annotations count its steps."""

import pytest

from sidetrace._xla import steps

OUTPUTS = {"train": 9, "augment": 1, "evaluate": 12, "loss": 1, "grad": 4, "apply": 9, "init": 20}


@pytest.fixture
def counted(monkeypatch):
    """The source and the number of each boundary."""
    boundaries = []

    def step_by(stepper, source, number=None):
        boundaries.append((source.decode(), number))

    monkeypatch.setattr(steps._native, "step_by", step_by)
    return boundaries


@pytest.mark.parametrize(
    ("start", "period", "name"),
    [
        (["init"], ["augment", "augment", "train"], "train"),
        (["augment"] * 500, ["train"], "train"),
        (["augment"] * 500 + ["train"] * 50, ["augment", "train"], "train"),
        (["evaluate"] * 50, ["train"] * 100, "train"),
        ([], ["train"] * 100 + ["evaluate"], "train"),
        ([], ["train"] * 30 + ["evaluate"] * 20, "train"),
        ([], ["train"] * 30 + ["loss"] * 200, "train"),
        ([], ["grad"] * 16 + ["apply"], "apply"),
    ],
)
def test_the_function_that_trains_counts(counted, start, period, name):
    counter = steps.JittedSteps(OUTPUTS.get)
    for function in start + 12 * period:
        counter.note_call(function, function, function)
    counted.clear()
    for function in period:
        counter.note_call(function, function, function)
    assert [source for source, _ in counted] == period.count(name) * [f"jit({name})"]


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        (range(20), [17, 18, 19, 20]),
        (range(0, 200, 10), [170, 180, 190, 200]),
        ([at // 2 for at in range(20)], [8, 9]),
        ([7] * 20, [7, 7, 7, 7]),
    ],
)
def test_annotations_end_steps_by_their_numbers(counted, numbers, expected):
    counter = steps.AnnotatedSteps(0, "annotation")
    for at, number in enumerate(numbers):
        if at == 16:
            counted.clear()
        counter.enter(number)
        counter.exit(number)
    assert [number for _, number in counted] == expected
