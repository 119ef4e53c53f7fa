"""What a record says of a training workload and its gate."""

from msgspec import Struct

from jaxci.results.numbers import StepNumber


class MetricRecord(Struct):
    name: str
    passed: bool
    value: float | None
    """None where it was missing or not finite."""
    baseline: float | None
    rule: str
    """What it had to meet, in words: `at least 0.95 × the baseline`."""
    unit: str = ""


class Curve(Struct):
    name: str
    """`loss` or `speed`."""
    unit: str = ""
    steps: list[StepNumber] = []
    values: list[float | None] = []
    baseline_steps: list[StepNumber] = []
    baseline_values: list[float | None] = []


class PerfRecord(Struct):
    workload: str
    case: str
    metrics: list[MetricRecord] = []
    curves: list[Curve] = []
