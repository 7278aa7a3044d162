"""The SageMaker hosting types that AWS's llama.cpp containers run on, their memory and prices.

Costs are estimates from on-demand prices. An account's real bill may differ."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from logitgate.errors import suggest

Range = tuple[float, float]

PRICE_REGION = "us-east-1"
PRICE_DATE = "2026-11-01"
HOURS_PER_MONTH = 730
PRICE_NOTE = f"on-demand prices of {PRICE_REGION}, {PRICE_DATE}"
METRIC_MONTH, ALARM_METRIC_MONTH, DASHBOARD_MONTH = 0.30, 0.10, 3.00
"""CloudWatch's monthly prices. An alarm is billed for each metric that it reads."""

_GPU = {
    "ml.g4dn.xlarge": 0.7364,
    "ml.g4dn.2xlarge": 0.94,
    "ml.g5.xlarge": 1.408,
    "ml.g5.2xlarge": 1.515,
    "ml.g6.xlarge": 1.1267,
    "ml.g6.2xlarge": 1.222,
    "ml.g6e.xlarge": 2.6054,
    "ml.g6e.2xlarge": 2.8026,
}
# Only c7i's price was read from AWS's Price List. The others are EC2's prices, with the markup
# that SageMaker charges on c7i.
_CPU_8XLARGE = {"c6i": 1.632, "c7g": 1.392, "c7i": 1.714, "c8g": 1.531}


class Hardware(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"
    GRAVITON = "graviton"


@dataclass(frozen=True)
class InstanceType:
    hardware: Hardware
    memory_gib: float
    """The memory that a model must fit in: that of one GPU, or of the host if it has no GPU."""


# Sizes are multiples of xlarge, which has 4 vCPUs.
_SIZE_NAMES = {0.25: "medium", 0.5: "large", 1: "xlarge"}
_UP_TO_16 = (0.5, 1, 2, 4, 8, 12, 16)
_GIB_PER_XLARGE = {"c": 8, "m": 16, "r": 32}
_CPU_FAMILIES = [
    (Hardware.CPU, "c5 c5d", (0.5, 1, 2, 4, 9, 18)),
    (Hardware.CPU, "m5 m5d r5 r5d", (0.5, 1, 2, 4, 12, 24)),
    (Hardware.CPU, "c6i c6in m6i r6i", (*_UP_TO_16, 24, 32)),
    (Hardware.CPU, "c7i m7i r7i", (*_UP_TO_16, 24, 48)),
    (Hardware.GRAVITON, "c7g", _UP_TO_16),
    (Hardware.GRAVITON, "r7gd", (0.25, *_UP_TO_16)),
    (Hardware.GRAVITON, "c8g m8g r8g", (0.25, *_UP_TO_16, 24, 48)),
]
# The GPU families that have a host image with CUDA 13's driver. Each has its usable GiB per GPU,
# rounded down, and its sizes.
_GPU_FAMILIES = [
    ("g4dn", 14, (1, 2, 4, 8, 12, 16)),
    ("g5", 22, (1, 2, 4, 8, 12, 16, 24, 48)),
    ("g6", 22, (1, 2, 4, 8, 12, 16, 24, 48)),
    ("g6e", 44, (1, 2, 4, 8, 12, 16, 24, 48)),
    ("g7e", 89, (2, 4, 8, 12, 24, 48)),
    ("p4d", 37, (24,)),
    ("p5", 74, (4, 48)),
]
_UNSUITABLE = [
    (("c6g", "m6g", "r6g"), "is Graviton2, and AWS's image needs Graviton3; use c7g or c8g"),
    (("p2", "p3"), "has a GPU that CUDA 13 does not support; use g4dn, g5, g6 or g6e"),
    (("inf", "trn", "dl1"), "has an accelerator that llama.cpp cannot use; use g6 or c6i"),
    (("t2", "c4", "m4"), "is too slow to answer in SageMaker's time limit; use c6i"),
]


def _name(family: str, size: float) -> str:
    return f"ml.{family}.{_SIZE_NAMES.get(size, f'{size}xlarge')}"


INSTANCE_TYPES = {
    _name(family, size): InstanceType(hardware, _GIB_PER_XLARGE[family[0]] * size)
    for hardware, families, sizes in _CPU_FAMILIES
    for family in families.split()
    for size in sizes
} | {
    _name(family, size): InstanceType(Hardware.CUDA, memory_gib)
    for family, memory_gib, sizes in _GPU_FAMILIES
    for size in sizes
}


def vcpus(name: str) -> int:
    size = name.rpartition(".")[2]
    return {"medium": 1, "large": 2, "xlarge": 4}.get(size) or 4 * int(size.removesuffix("xlarge"))


def has_local_disk(name: str) -> bool:
    """Returns whether the type has its own disk.

    Such a disk encrypts itself, so SageMaker refuses a volume key for it.
    """
    return INSTANCE_TYPES[name].hardware is Hardware.CUDA or name.split(".")[1].endswith("d")


def check_instance_type(name: str) -> str:
    """Returns the name if logitgate supports the type, and raises `ValueError` otherwise."""
    if name in INSTANCE_TYPES:
        return name
    for prefixes, reason in _UNSUITABLE:
        if name.removeprefix("ml.").startswith(prefixes):
            raise ValueError(f"{name} {reason}")
    example = "write one such as ml.c6i.2xlarge or ml.g6.xlarge"
    fix = suggest(name, INSTANCE_TYPES, otherwise=example)
    raise ValueError(f'"{name}" is not a hosting type that logitgate knows; {fix}')


def hourly_price(instance_type: str) -> float | None:
    """Returns the price of one instance in US dollars, or None if it is not on record."""
    family = instance_type.split(".")[1]
    if family not in _CPU_8XLARGE:
        return _GPU.get(instance_type)
    return round(_CPU_8XLARGE[family] / 32 * vcpus(instance_type), 4)


def daily_cost(pools: Mapping[str, int]) -> float | None:
    """Returns the dollars a day for these instance counts, or None if a price is not on record."""
    prices = [hourly_price(name) for name in pools]
    costs = [price * count for price, count in zip(prices, pools.values(), strict=True) if price]
    return round(24 * sum(costs), 2) if all(prices) else None


def monthly_fleet(instances: Sequence[str], least: float, most: int) -> Range | None:
    """Returns a fleet's lowest and highest monthly cost, or None if a price is not on record.

    The lowest is `least` instances of the cheapest type. The highest is `most` of the dearest.
    """
    prices = [price for name in instances if (price := hourly_price(name))]
    if not prices or len(prices) < len(instances):
        return None
    low, high = least * min(prices), most * max(prices)
    return round(low * HOURS_PER_MONTH, 2), round(high * HOURS_PER_MONTH, 2)


def total_range(costs: Iterable[Range | None]) -> Range | None:
    """Adds up costs, or returns None if one of them is unknown."""
    low = high = 0.0
    for cost in costs:
        if not cost:
            return None
        low, high = low + cost[0], high + cost[1]
    return round(low, 2), round(high, 2)


def describe_range(cost: Range) -> str:
    return " to ".join(dict.fromkeys(f"${usd:,.0f}" for usd in cost))
