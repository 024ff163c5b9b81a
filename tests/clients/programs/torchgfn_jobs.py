"""TorchGFN: trajectory balance on graphs, whose actions, masks and logits are containers."""

import torch
from gfn.containers import ReplayBuffer
from gfn.estimators import DiscreteGraphPolicyEstimator
from gfn.gflownet import TBGFlowNet
from gfn.gym.graph_building import GraphBuildingOnEdges
from gfn.utils.modules import GraphActionGNN, GraphEdgeActionMLP

NODES = 3


def reward(states):
    edges = [graph.edge_index.shape[1] for graph in states.data.flat]
    return 1.0 + torch.tensor(edges).reshape(states.batch_shape)


def trajectory_balance():
    env = GraphBuildingOnEdges(NODES, reward, directed=True, device=torch.device("cpu"))
    forward = GraphEdgeActionMLP(NODES, True, NODES, 1, embedding_dim=8)
    backward = GraphActionGNN(NODES, 1, directed=True, embedding_dim=8, is_backward=True)
    model = TBGFlowNet(
        DiscreteGraphPolicyEstimator(forward),
        DiscreteGraphPolicyEstimator(backward, is_backward=True),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    buffer = ReplayBuffer(env, capacity=10)
    losses = []
    for _ in range(3):
        trajectories = model.sample_trajectories(env, n=4)
        buffer.add(trajectories)
        loss = model.loss(env, buffer.sample(4), recalculate_all_logprobs=True)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return {
        "losses": losses,
        "actions": trajectories.actions.tensor,
        "masks": trajectories.states.forward_masks,
        "weights": model.state_dict(),
    }


PROGRAMS = [trajectory_balance]
