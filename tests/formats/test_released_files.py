"""The released version's HDF5, zarr and Parquet files open whole. They are in tests/released."""

import pytest
from released.samples import CASES, PICKLED, contents, expected, placement, samples, unpack

from tensordict import from_h5, from_parquet, from_zarr


def check(td, sample, backend):
    assert contents(td, classes=False) == expected(CASES[sample.case], backend, classes=False)


@pytest.mark.parametrize("sample", samples("h5", "zarr"), ids=str)
def test_a_persistent_file_opens(lib, sample, tmp_path):
    read = from_h5 if sample.format == "h5" else from_zarr
    options = placement(lib, sample.case)
    td = read(unpack(str(sample), tmp_path), allow_pickle=sample.case in PICKLED, **options)
    check(td, sample, options["backend"])
    td.close()


@pytest.mark.parametrize("sample", samples("parquet"), ids=str)
def test_a_parquet_file_opens(lib, sample, tmp_path):
    options = placement(lib, sample.case)
    td = from_parquet(unpack(str(sample), tmp_path), **options)
    check(td, sample, options["backend"])
