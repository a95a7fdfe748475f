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

from ._python_envs import Maker, VectorEnv, has_attr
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
        batches: list[Infos | None] = [None]
        if any(self._options):
            masks = np.eye(self.num_envs, dtype=bool)
            each = zip(self._options, masks, strict=True)
            batches = [{**options, "reset_mask": mask} for options, mask in each]
        self.reset_infos = [{} for _ in range(self.num_envs)]
        for options in batches:
            observations, infos = self.vector_env._reset(self._seeds, options, merges_infos=False)
            for i, info in infos["each"].items():
                self.reset_infos[i] = info
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, Any, Any, list[Infos]]:
        step = self.vector_env._step(self._actions, merges_infos=False)
        observations, rewards, terminated, truncated, batch = step
        infos = [batch["each"].get(i, {}) for i in range(self.num_envs)]
        for i in np.flatnonzero(batch.get("_final_obs", ())).tolist():
            self.reset_infos[i] = infos[i]
            infos[i] = batch["final_info"]["each"].get(i, {})
            infos[i]["terminal_observation"] = batch["final_obs"][i]
        for i in np.flatnonzero(batch.get("_worker_failure", ())).tolist():
            infos[i]["worker_failure"] = batch["worker_failure"][i]
        for info, is_cut in zip(infos, (truncated & ~terminated).tolist(), strict=True):
            info["TimeLimit.truncated"] = is_cut
        return observations, rewards, terminated | truncated, infos

    def close(self) -> None:
        self.vector_env.close()

    def get_images(self) -> Sequence[Any]:
        return self.vector_env.render()

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        ids = self._ids(indices)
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
        self.vector_env._set(self._ids(indices), attr_name, value)

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        ids = self._ids(indices)
        if isinstance(self.vector_env, VectorEnv):
            return self.vector_env._call(ids, method_name, method_args, method_kwargs)
        results = self.vector_env.call(method_name, *method_args, **method_kwargs)
        return [results[i] for i in ids]

    def env_is_wrapped(self, wrapper_class: type[Any], indices: Indices = None) -> list[bool]:
        ids = self._ids(indices)
        if isinstance(self.vector_env, VectorEnv):
            return self.vector_env._apply(ids, env_util.is_wrapped, wrapper_class)
        return [False for _ in ids]

    def _ids(self, indices: Indices) -> list[int]:
        """A negative index counts from the end, as in a list."""
        return [range(self.num_envs)[i] for i in self._get_indices(indices)]
