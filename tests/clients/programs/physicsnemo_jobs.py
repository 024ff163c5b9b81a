"""PhysicsNeMo: meshes, which are typed records that hold containers of fields."""

import sys
from unittest import mock

import torch

# The package imports these for its image models and its downloads, and meshes use neither.
# timm needs a torchvision that was built for the same torch.
UNUSED = ["s3fs", "timm", "timm.layers", "timm.layers.attention", "timm.models.swin_transformer"]
sys.modules.update({name: mock.MagicMock() for name in UNUSED})

from physicsnemo.mesh import Mesh  # noqa: E402
from physicsnemo.mesh.primitives.surfaces import sphere_icosahedral  # noqa: E402


def contents(mesh):
    fields = ("points", "cells", "point_data", "cell_data", "global_data")
    return {name: getattr(mesh, name) for name in fields}


def sphere():
    mesh = sphere_icosahedral.load(subdivisions=1)
    mesh.point_data["heat"] = mesh.points[:, 0] ** 2
    mesh.point_data["flow", "velocity"] = torch.randn(mesh.n_points, 3)
    mesh.cell_data["pressure"] = torch.randn(mesh.n_cells)
    mesh.global_data["time"] = torch.tensor(0.5)
    return mesh


def geometry():
    mesh = sphere()
    return {
        "areas": mesh.cell_areas,
        "normals": mesh.point_normals,
        "curvature": mesh.gaussian_curvature_vertices,
        "gradient": mesh.gradient("heat"),
        "quality": mesh.quality_metrics,
        "neighbours": mesh.get_point_to_points_adjacency().to_list(),
    }


def editing():
    mesh = sphere()
    cap = mesh.slice_cells(mesh.cell_centroids[:, 2] > 0)
    meshes = {
        "cap": cap,
        "rim": cap.get_boundary_mesh(),
        "cleaned": cap.clean(),
        "finer": mesh.subdivide(),
        "moved": mesh.translate([1.0, 0.0, 0.0]).scale(2.0),
        "merged": Mesh.merge([mesh, cap]),
        "on_points": mesh.cell_data_to_point_data(),
        "padded": mesh.pad(50, 90),
        "double": mesh.to(torch.float64),
    }
    return {name: contents(mesh) for name, mesh in meshes.items()}


def saving():
    sphere().save("sphere")
    torch.save(sphere(), "sphere.pt")
    loaded = [Mesh.load("sphere"), torch.load("sphere.pt", weights_only=False)]
    return {"meshes": [contents(mesh) for mesh in loaded], "areas": loaded[0].cell_areas}


def refusal(make):
    """Return the error that making a mesh raises, or None."""
    try:
        make()
    except (TypeError, ValueError) as error:
        return str(error)
    return None


def bad_meshes():
    mesh = sphere()
    return {
        "constructed": refusal(lambda: Mesh(mesh.points, mesh.cells.float())),
        "computed": refusal(lambda: mesh.apply(lambda array: array.float())),
    }


PROGRAMS = [geometry, editing, saving, bad_meshes]
