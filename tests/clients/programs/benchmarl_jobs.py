"""BenchMARL: three algorithms on a task of the VMAS simulator."""

from benchmarl.algorithms import MappoConfig, MasacConfig, QmixConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.models import MlpConfig

SETTINGS = {
    "loggers": [],
    "create_json": False,
    "render": False,
    "save_folder": ".",
    "max_n_iters": 2,
    "max_n_frames": None,
    "evaluation_interval": 40,
    "evaluation_episodes": 2,
    "on_policy_collected_frames_per_batch": 20,
    "on_policy_n_envs_per_worker": 2,
    "on_policy_n_minibatch_iters": 2,
    "on_policy_minibatch_size": 10,
    "off_policy_collected_frames_per_batch": 20,
    "off_policy_n_envs_per_worker": 2,
    "off_policy_n_optimizer_steps": 3,
    "off_policy_train_batch_size": 10,
    "off_policy_memory_size": 100,
    "lr": 0.01,
}


def train(algorithm):
    config = ExperimentConfig.get_from_yaml()
    for name, value in SETTINGS.items():
        setattr(config, name, value)
    task = VmasTask.BALANCE.get_from_yaml()
    task.config["max_steps"] = 5
    model = MlpConfig.get_from_yaml()
    model.num_cells = [8]
    experiment = Experiment(task, algorithm.get_from_yaml(), model, seed=0, config=config)
    experiment.run()
    parameters = experiment.losses["agents"].named_parameters()
    return {
        "return": experiment.mean_return,
        "weights": {name: value for name, value in parameters if not value.is_meta},
        "stored": experiment.replay_buffers["agents"][:],
    }


def mappo():
    return train(MappoConfig)


def masac():
    return train(MasacConfig)


def qmix():
    return train(QmixConfig)


PROGRAMS = [mappo, masac, qmix]
