"""Stable-Baselines3 on top of `procworker.sb3`.

These need PyTorch, MoviePy and pygame too, so CI leaves them out. Run `pytest python/tests/sb3`.
"""

import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import procworker
import procworker_cartpole
import pytest
from procworker_probes import WorkerWarning, dial
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize, VecVideoRecorder

pytestmark = pytest.mark.filterwarnings("default")


def ours(name: str, count: int, **options: Any) -> Any:
    return make_vec_env(name, count, seed=1, vec_env_cls=procworker.sb3.VecEnv, **options)


def test_it_gives_what_the_dummy_gives() -> None:
    options: Any = {"env_kwargs": {"max_episode_steps": 15}}
    both = ours("CartPole-v1", 3, **options), make_vec_env("CartPole-v1", 3, seed=1, **options)
    for envs in both:
        envs.set_options([{}, {"low": 0.01, "high": 0.02}, {}])
    assert np.array_equal(*(envs.reset() for envs in both))
    cuts = 0
    for actions in np.random.default_rng(0).integers(0, 2, (100, 3)):
        results = [envs.step(actions) for envs in both]
        for info in (*results[0][3], *results[1][3]):
            info.get("episode", {}).pop("t", None)
            cuts += info["TimeLimit.truncated"]
        np.testing.assert_equal(*results)
    assert cuts > 0
    for envs in both:
        envs.set_attr("label", 5, indices=1)
        assert envs.get_attr("label", -2) == [5] and not envs.has_attr("label")
        assert envs.env_is_wrapped(Monitor, [0, 2]) == [True, True]
        assert len(envs.env_method("get_episode_lengths", indices=[2])[0]) > 0
        envs.close()


@pytest.mark.parametrize("language", ["Python", "Rust"])
def test_ppo_learns_with_normalizing_and_evaluation(language: str, tmp_path: Path) -> None:
    def make(count: int) -> VecNormalize:
        if language == "Python":
            return VecNormalize(ours("CartPole-v1", count))
        simulator: Any = procworker_cartpole.make(count, autoreset_mode="SameStep")
        return VecNormalize(VecMonitor(procworker.sb3.VecEnv(simulator)))

    envs, judged = make(8), make(2)
    judge = EvalCallback(judged, eval_freq=512, verbose=0)
    PPO("MlpPolicy", envs, n_steps=128, n_epochs=5, seed=0).learn(12288, judge)
    assert judge.best_mean_reward > 100
    envs.save(str(tmp_path / "normalizer"))
    envs.close()
    judged.close()


@pytest.mark.parametrize("language", ["Python", "Rust"])
def test_a_video_is_recorded(language: str, tmp_path: Path) -> None:
    if language == "Python":
        envs = ours("CartPole-v1", 2)
    else:
        envs = procworker.sb3.VecEnv(dial(2, autoreset_mode="SameStep", render_mode="rgb_array"))
    envs = VecVideoRecorder(envs, str(tmp_path), lambda step: step == 0, video_length=5)
    envs.reset()
    for _ in range(8):
        envs.step(np.array([0, 1]))
    envs.close()
    assert [video.stat().st_size > 0 for video in tmp_path.glob("*.mp4")] == [True]


def test_a_crash_is_a_truncation_with_a_terminal_observation() -> None:
    with pytest.raises(ValueError, match="SameStep"):
        procworker.sb3.VecEnv(dial(1))
    envs = procworker.sb3.VecEnv(dial(1, autoreset_mode="SameStep"))
    envs.reset()
    envs.step(np.array([1]))
    with pytest.warns(WorkerWarning):
        _, _, done, (info,) = envs.step(np.array([2]))
    assert done[0] and info["TimeLimit.truncated"] and info["terminal_observation"] == [1]
    assert "SIGABRT" in info["worker_failure"]


def test_each_info_arrives_as_it_was_made() -> None:
    info = {"cost": 5, "_cost": 0.0, "small": np.float32(1), "final_obs": None}

    class Teller(gym.Wrapper[Any, Any, Any, Any]):
        def step(self, action: Any) -> Any:
            return *self.env.step(action)[:4], info

    envs = ours("CartPole-v1", 2, wrapper_class=Teller)
    envs.reset()
    assert repr(envs.step(np.array([0, 1]))[3][1]) == repr({**info, "TimeLimit.truncated": False})
    envs.close()


def test_a_monitors_log_outlasts_a_crash_but_not_its_run(tmp_path: Path) -> None:
    class Brief(gym.Wrapper[Any, Any, Any, Any]):
        def step(self, action: Any) -> Any:
            if action == 1:
                os.abort()
            return self.env.step(action)[0], 1.0, True, False, {}

    for _run in range(2):
        envs = make_vec_env(
            lambda: Brief(gym.make("CartPole-v1")),
            monitor_dir=str(tmp_path),
            vec_env_cls=procworker.sb3.VecEnv,
        )
        envs.reset()
        steps = [envs.step(np.array([action])) for action in [0, 0, 0, 1, 0, 0]]
        assert "SIGABRT" in steps[3][3][0]["worker_failure"]
        envs.close()
        rows = (tmp_path / "0.monitor.csv").read_text().splitlines()[2:]
        times = [float(row.split(",")[2]) for row in rows]
        assert len(times) == 5 and times == sorted(times)
