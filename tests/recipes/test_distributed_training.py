"""The recipe that trains with DDP and FSDP in two processes."""

import torch
from torch.utils.data import DistributedSampler

from tensordict import load_memmap


def predictions_of_one_process(recipe):
    """Train on plain tensors, where each batch joins the batches of the two processes."""
    data, model = recipe.make_data().to_dict(), recipe.Model()
    network = torch.nn.Sequential(model.body, model.head)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    samplers = [DistributedSampler(range(64), num_replicas=2, rank=rank) for rank in range(2)]
    for epoch in range(10):
        for sampler in samplers:
            sampler.set_epoch(epoch)
        for rows in torch.tensor([list(sampler) for sampler in samplers]).split(16, dim=1):
            optimizer.zero_grad()
            (network(data["features"][rows]) - data["target"][rows]).square().mean().backward()
            optimizer.step()
    return network(data["features"]).detach()


def test_two_processes_predict_what_one_process_does(recipe, tmp_path, capsys):
    recipe.main(tmp_path)
    assert "FSDP: 64 predictions in torch.bfloat16" in capsys.readouterr().out
    expected = predictions_of_one_process(recipe)
    for name, tolerance in {"DDP": 1e-5, "FSDP": 0.05}.items():
        found = load_memmap(tmp_path / name, backend="torch").clone()
        assert found["name"] == [f"sample-{row}" for row in range(64)]
        torch.testing.assert_close(found["prediction"].float(), expected, atol=tolerance, rtol=0)
