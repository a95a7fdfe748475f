"""procworker for Stable-Baselines3, in the place of `SubprocVecEnv`.

>>> from stable_baselines3.common.env_util import make_vec_env
>>> import procworker.sb3
>>> envs = make_vec_env("CartPole-v1", 8, vec_env_cls=procworker.sb3.VecEnv)
>>> envs.reset().shape
(8, 4)
>>> envs.close()
"""

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common import env_util, vec_env  # type: ignore[import-not-found, unused-ignore]

from ._python_envs import Maker, VectorEnv, call, has_attr
from ._vector_env import Infos, ProcessVectorEnv

__all__ = ["VecEnv"]

Indices = int | Iterable[int] | None


class VecEnv(vec_env.VecEnv):  # type: ignore[misc, unused-ignore]
    """Runs the environments that `env_fns` make, with the keywords of `procworker.VectorEnv`.

    In the place of makers it takes the vector environment of a Rust simulator, which must have been
    made with `autoreset_mode="SameStep"`. `start_method` has no effect.
    """

    metadata: dict[str, Any]
    reset_infos: list[Infos]

    def __init__(
        self,
        env_fns: Sequence[Maker] | ProcessVectorEnv,
        start_method: str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(env_fns, gymnasium.vector.VectorEnv):
            env_fns = VectorEnv(env_fns, autoreset_mode=AutoresetMode.SAME_STEP, **options)
        elif options:
            raise TypeError(f"the options {list(options)} are for whatever made the environments")
        # Each extension has its own copy of the class, so `isinstance` cannot tell.
        if env_fns is not env_fns.unwrapped or not hasattr(env_fns, "pids"):
            raise TypeError(f"{env_fns!r} is not procworker's own; put wrappers around this class")
        if env_fns.autoreset_mode != AutoresetMode.SAME_STEP or not env_fns.copy:
            raise ValueError('make the environments with `autoreset_mode="SameStep"` and `copy`')
        self.vector_env = env_fns
        self._actions: object = None
        super().__init__(
            env_fns.num_envs, env_fns.single_observation_space, env_fns.single_action_space
        )
        self.metadata = {**env_fns.metadata, **self.metadata}

    def reset(self) -> Any:
        if any(self._options):
            for i, options in enumerate(self._options):
                mask = np.arange(self.num_envs) == i
                observations, infos = self.vector_env.reset(
                    seed=self._seeds, options={**options, "reset_mask": mask}
                )
                self.reset_infos[i] = unbatch(infos, self.num_envs)[i]
        else:
            observations, infos = self.vector_env.reset(seed=self._seeds)
            self.reset_infos = unbatch(infos, self.num_envs)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, Any, Any, list[Infos]]:
        observations, rewards, terminated, truncated, batched = self.vector_env.step(self._actions)
        infos = unbatch(batched, self.num_envs)
        for i, is_cut in enumerate((truncated & ~terminated).tolist()):
            if "final_obs" in infos[i]:
                first = self.reset_infos[i] = infos[i]
                infos[i] = first.pop("final_info")
                infos[i]["terminal_observation"] = first.pop("final_obs")
                if "worker_failure" in first:
                    infos[i]["worker_failure"] = first.pop("worker_failure")
            infos[i]["TimeLimit.truncated"] = is_cut
        return observations, rewards, terminated | truncated, infos

    def close(self) -> None:
        self.vector_env.close()

    def get_images(self) -> Sequence[Any]:
        return self.vector_env.render()

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        ids = list(self._get_indices(indices))
        if attr_name == "render_mode":
            return [self.vector_env.render_mode] * len(ids)
        return self.vector_env._get(ids, attr_name)

    def has_attr(self, attr_name: str) -> bool:
        if isinstance(self.vector_env, VectorEnv):
            return all(self.vector_env._apply(None, has_attr, attr_name))
        try:
            self.get_attr(attr_name)
        except AttributeError:
            return False
        return True

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self.vector_env._set(self._get_indices(indices), attr_name, value)

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        ids = self._get_indices(indices)
        if isinstance(self.vector_env, VectorEnv):
            return self.vector_env._apply(ids, call, method_name, method_args, method_kwargs)
        results = self.vector_env.call(method_name, *method_args, **method_kwargs)
        return [results[i] for i in ids]

    def env_is_wrapped(self, wrapper_class: type[Any], indices: Indices = None) -> list[bool]:
        ids = self._get_indices(indices)
        if isinstance(self.vector_env, VectorEnv):
            return self.vector_env._apply(ids, env_util.is_wrapped, wrapper_class)
        return [False for _ in ids]


def unbatch(infos: Infos, count: int) -> list[Infos]:
    """Each environment's own info."""
    each: list[Infos] = [{} for _ in range(count)]
    for key, column in infos.items():
        mask = infos.get(f"_{key}")
        if mask is None:
            continue
        if isinstance(column, dict):
            values = unbatch(column, count)
        else:
            values = column.tolist() if column.ndim == 1 else list(column)
        for info, value, is_there in zip(each, values, mask.tolist(), strict=True):
            if is_there:
                info[key] = value
    return each
