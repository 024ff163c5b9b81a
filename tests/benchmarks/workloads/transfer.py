"""Moving the core container between the host and a GPU, with entries of 4 kB and of 4 MB."""

from dataclasses import replace

from frameworks import Framework

from workloads.data import ROWS, make_both
from workloads.registry import Ways, workload

LARGE_ROWS = 1 << 18


def uploading(fw: Framework, rows: int) -> Ways:
    """Return the ways to move `rows` rows to the GPU."""
    td, flat = make_both(replace(fw, array=fw.host_array), rows)
    return Ways(lambda: td.to("cuda"), lambda: {key: fw.to_device(x) for key, x in flat.items()})


def downloading(fw: Framework, rows: int) -> Ways:
    """Return the ways to move `rows` rows to the host."""
    td, flat = make_both(fw, rows)
    return Ways(lambda: td.to("cpu"), lambda: {key: fw.to_host(x) for key, x in flat.items()})


@workload("transfer")
def to_gpu_small(fw: Framework) -> Ways:
    return uploading(fw, ROWS)


@workload("transfer")
def to_gpu_64_mb(fw: Framework) -> Ways:
    return uploading(fw, LARGE_ROWS)


@workload("transfer")
def to_host_small(fw: Framework) -> Ways:
    return downloading(fw, ROWS)


@workload("transfer")
def to_host_64_mb(fw: Framework) -> Ways:
    return downloading(fw, LARGE_ROWS)
