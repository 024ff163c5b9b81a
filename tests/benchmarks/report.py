"""The tables, and the summary that checks the targets."""

import math
from dataclasses import dataclass
from fnmatch import fnmatchcase
from statistics import geometric_mean

from measure import Measurement
from workloads import WORKLOADS
from workloads.api import (
    API_WORKLOADS,
    CONTAINERS,
    FAMILIES,
    IN_PLACE_FAMILIES,
    KNOWN_DIFFERENCES,
    LARGE_ENTRY_BYTES,
)

# A case that is slower by less than this does not count against a floor.
NEGLIGIBLE_SECONDS = 0.5e-6
# In entries. The resident memory also moves by some pages of Python objects.
IN_PLACE_MEMORY = 1
MEMORY_TOLERANCE = 0.1


@dataclass(frozen=True)
class Target:
    """The least geometric mean of some ratios, and the least ratio of any one case."""

    mean: float
    floor: float
    in_place_floor: float | None = None

    def floor_of(self, name: str) -> float:
        if self.in_place_floor is not None and is_in_place(name):
            return self.in_place_floor
        return self.floor


SMALL_ENTRIES = Target(mean=1.35, floor=0.8, in_place_floor=0.6)
LARGE_ENTRIES = Target(mean=1.15, floor=0.85)
CORE = Target(mean=1.8, floor=0.6)
FUSED = {
    "torch": ("peer", Target(mean=4, floor=1)),
    "numpy": ("loop", Target(mean=2, floor=0)),
    "jax": ("loop", Target(mean=5, floor=0)),
}
"""For each framework, what fused containers are compared with, and their target."""
CORE_ON_NUMPY = Target(mean=0.85, floor=0.4)


def is_in_place(name: str) -> bool:
    """Return whether a workload of the api group writes into existing arrays."""
    return API_WORKLOADS[name].family in IN_PLACE_FAMILIES


def counts_in_mean(name: str, framework: str) -> bool:
    """Return whether a workload counts. A loop has no work to match in one without arrays."""
    return framework == "torch" or WORKLOADS[name].on_arrays


def ratios_of(measurements: list[Measurement], who: str) -> dict[str, float]:
    """Return a contender's ratio in each workload that has one."""
    return {m.name: ratio for m in measurements if (ratio := m.ratio(who)) is not None}


def under(prefix: str, measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements of one group or container."""
    return [m for m in measurements if m.name.startswith(f"{prefix}/")]


def format_ratio(ratio: float | None) -> str:
    """Return a ratio with enough digits that a small one does not read as zero."""
    if ratio is None:
        return ""
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.4f}"


def format_mean(measurements: list[Measurement], who: str) -> str:
    """Return the geometric mean of a contender's ratios."""
    ratios = ratios_of(measurements, who)
    return format_ratio(geometric_mean(ratios.values())) if ratios else ""


def print_row(label: str, cells: list[str]) -> None:
    """Print one line of a table."""
    print(f"{label:<50}" + "".join(f"{cell:>12}" for cell in cells).rstrip(), flush=True)


def format_cells(measurement: Measurement, others: list[str]) -> list[str]:
    """Return our time, each other contender's ratio, and the peak memory if it was measured."""
    cells = ["raises"]
    if "ours" in measurement.seconds:
        cells = [f"{measurement.seconds['ours'] * 1e6:,.2f}"]
    for who in others:
        cells.append(
            "raises" if who in measurement.errors else format_ratio(measurement.ratio(who))
        )
    if measurement.peak_bytes:
        for who in ["ours", *others]:
            peak = measurement.peak_bytes.get(who)
            cells.append("" if peak is None else f"{peak / LARGE_ENTRY_BYTES:.1f}")
    return cells


def print_table(measurements: list[Measurement], others: list[str], framework: str) -> None:
    """Print one group, from the lowest ratio of the first other contender to the highest."""
    header = ["ours us"] + [f"{who}/ours" for who in others]
    if any(m.peak_bytes for m in measurements):
        header += [f"{who} peak" for who in ["ours", *others]]
    print_row("", header)
    ratios = ratios_of(measurements, others[0]) if others else {}
    for measurement in sorted(measurements, key=lambda m: ratios.get(m.name, math.inf)):
        mark = "" if counts_in_mean(measurement.name, framework) else " *"
        print_row(measurement.name + mark, format_cells(measurement, others))

    counted = [m for m in measurements if counts_in_mean(m.name, framework)]
    group = measurements[0].name.partition("/")[0]
    print_row(f"{group}: geometric mean", ["", *(format_mean(counted, who) for who in others)])
    if len(counted) < len(measurements):
        print("* Not an array operation, so left out of the mean.")
    print()


def print_api_means(measurements: list[Measurement]) -> None:
    """Print the mean against the peer of each family on each container, and what was left out."""
    columns = {name: under(f"api/{name}", measurements) for name in CONTAINERS}
    columns = {name: column for name, column in columns.items() if column}
    print_row("peer/ours, geometric means", list(columns))
    for family in FAMILIES:
        cells = [
            format_mean([m for m in column if API_WORKLOADS[m.name].family == family], "peer")
            for column in columns.values()
        ]
        if any(cells):
            print_row(family, cells)
    print_row("all families", [format_mean(column, "peer") for column in columns.values()])
    print_row("cases in the mean", [str(len(ratios_of(c, "peer"))) for c in columns.values()])
    for who, label in [("peer", "the peer raises"), ("ours", "ours raises")]:
        counts = [sum(who in m.errors for m in column) for column in columns.values()]
        print_row(f"cases where {label}", [str(count) for count in counts])
    print()


def is_known_difference(name: str) -> bool:
    """Return whether `KNOWN_DIFFERENCES` explains a workload."""
    patterns = " ".join(KNOWN_DIFFERENCES.values()).split()
    return any(fnmatchcase(name, f"api/{pattern}") for pattern in patterns)


def list_our_errors(measurements: list[Measurement]) -> list[str]:
    """Return a line for each api workload where ours raises and the peer does not."""
    return [
        f"{m.name}: {m.errors['ours'].splitlines()[0][:160]}"
        for m in under("api", measurements)
        if "ours" in m.errors and "peer" not in m.errors
    ]


def list_failures(measurements: list[Measurement]) -> list[str]:
    """Return a line for each unexplained difference, and for each error outside the api group."""
    lines = []
    for m in measurements:
        if not is_known_difference(m.name):
            lines += [f"{m.name}: {difference}" for difference in m.differences.values()]
        if m.name not in API_WORKLOADS:
            lines += [f"{m.name}: {who} raises {error}" for who, error in m.errors.items()]
    return lines


def print_list(title: str, lines: list[str]) -> None:
    """Print indented lines under a title, if there are any."""
    if lines:
        print(title, *lines, sep="\n  ", end="\n\n")


def print_verdict(claim: str, misses: list[str]) -> None:
    """Print whether a claim holds for every case, with the worst exceptions."""
    if not misses:
        print(f"  met     {claim}")
        return
    more = ", ..." if len(misses) > 5 else ""
    print(f"  MISSED  {claim}: {len(misses)} cases do not. {', '.join(misses[:5])}{more}")


def check_speed(title: str, measurements: list[Measurement], who: str, target: Target) -> None:
    """Print whether some measurements meet a target."""
    ratios = ratios_of(measurements, who)
    if not ratios:
        return
    print(f"{title}, {len(ratios)} cases")
    mean = geometric_mean(ratios.values())
    verdict = "met" if mean >= target.mean else "MISSED"
    print(f"  {verdict:<8}the geometric mean is {mean:.2f}, and the target is {target.mean}")

    if not target.floor:
        return
    slow = [
        m.name
        for m in measurements
        if ratios.get(m.name, math.inf) < target.floor_of(m.name)
        and m.seconds["ours"] - m.seconds[who] >= NEGLIGIBLE_SECONDS
    ]
    claim = f"every case reaches {target.floor}"
    if target.in_place_floor is not None:
        claim += f", or {target.in_place_floor} if it writes in place"
    slow.sort(key=ratios.__getitem__)
    print_verdict(claim, [f"{name} {format_ratio(ratios[name])}" for name in slow])


def check_memory(measurements: list[Measurement]) -> None:
    """Print whether the in-place operations stay within their extra memory."""
    peaks = {
        m.name: m.peak_bytes["ours"] / LARGE_ENTRY_BYTES
        for m in measurements
        if "ours" in m.peak_bytes and is_in_place(m.name)
    }
    if not peaks:
        return
    print(f"Extra memory of in-place operations on entries of 2 MB, {len(peaks)} cases")
    over = [name for name, peak in peaks.items() if peak > IN_PLACE_MEMORY + MEMORY_TOLERANCE]
    over.sort(key=peaks.__getitem__, reverse=True)
    claim = f"every case stays within {IN_PLACE_MEMORY} entry"
    print_verdict(claim, [f"{name} {peaks[name]:.1f}" for name in over])


def print_summary(results: dict[str, list[Measurement]]) -> None:
    """Check the targets on the measurements of each framework."""
    on_torch = results.get("torch", [])
    api, large = under("api", on_torch), under("api/large", on_torch)
    if ratios_of(api, "peer"):
        print_api_means(api)
    small = [m for m in api if API_WORKLOADS[m.name].container != "large"]
    check_speed("The API on small entries, against the peer", small, "peer", SMALL_ENTRIES)
    check_speed("The core operations, against the peer", under("core", on_torch), "peer", CORE)
    check_speed("Entries of 2 MB, against the peer", large, "peer", LARGE_ENTRIES)
    check_memory(large)
    for framework, (who, target) in FUSED.items():
        fused = [m for m in under("fused", results.get(framework, [])) if "unfused" not in m.name]
        check_speed(f"Fused containers on {framework}, against the {who}", fused, who, target)
    on_numpy = [
        m for m in under("core", results.get("numpy", [])) if counts_in_mean(m.name, "numpy")
    ]
    check_speed("The core operations on NumPy, against the loop", on_numpy, "loop", CORE_ON_NUMPY)
