"""One interface to HDF5 and zarr, for the tests of both."""

import json

import h5py
import zarr
from stores import content

import tensordict


class Disk:
    """The path of a file, and the calls that its format has."""

    def __init__(self, kind, folder, lib):
        self.kind, self.path, self.lib = kind, folder / f"data.{kind}", lib

    def save(self, td, **options):
        return (td.to_h5 if self.kind == "h5" else td.to_zarr)(self.path, **options)

    def load(self, **options):
        load = tensordict.from_h5 if self.kind == "h5" else tensordict.from_zarr
        return load(self.path, backend=self.lib.name, device=self.lib.device, **options)

    def raw(self, mode):
        if self.kind == "h5":
            return h5py.File(self.path, mode)
        version = 2 if self.kind == "zarr2" else 3
        return zarr.open_group(self.path, mode=mode, zarr_format=version)

    def attribute(self, item, name):
        """Return one of our attributes, which HDF5 holds as text."""
        value = item.attrs.get(name, {})
        return json.loads(value) if isinstance(value, str) else value


def same(found, expected):
    assert content(found.clone()) == content(expected)
