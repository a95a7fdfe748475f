"""Steps Gymnasium environments in child processes, and survives their crashes.

>>> import gymnasium as gym, procworker
>>> envs = procworker.VectorEnv([lambda: gym.make("CartPole-v1")] * 16)
>>> observations, infos = envs.reset(seed=1)
>>> envs.step(envs.action_space.sample())[0].shape
(16, 4)
>>> envs.close()

`procworker.sb3.VecEnv` is the same for Stable-Baselines3.
"""

import importlib
from types import ModuleType

from ._errors import WorkerError, WorkerWarning
from ._python_envs import VectorEnv
from ._vector_env import ProcessVectorEnv

__all__ = ["ProcessVectorEnv", "VectorEnv", "WorkerError", "WorkerWarning"]

for _class in ProcessVectorEnv, VectorEnv, WorkerError, WorkerWarning:
    _class.__module__ = __name__


def __getattr__(name: str) -> ModuleType:
    # It imports PyTorch, so it waits until it is asked for.
    if name == "sb3":
        return importlib.import_module(".sb3", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
