"""The example beside Gymnasium's own CartPole, and under Gymnasium's wrappers."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit, vector
from procworker_cartpole import ProcessVectorEnv, make
from support import PATIENCE, assert_same

COUNT = 5
Envs = VectorEnv[Any, Any, Any]


class Follower(CartPoleEnv):
    """Gymnasium's CartPole, which starts each episode in the state that `start` gives."""

    def __init__(self, start: Callable[[], Any]) -> None:
        super().__init__()
        self.start = start

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.state = self.start().astype(np.float64)
        return self.start().copy(), {}


class Spy(vector.TransformReward[Any, Any, Any]):
    """Keeps the latest observations, as they were before any other wrapper."""

    def __init__(self, envs: Envs) -> None:
        super().__init__(envs, lambda rewards: rewards)

    def reset(self, **arguments: Any) -> Any:
        self.latest, infos = super().reset(**arguments)
        return self.latest, infos

    def step(self, actions: Any) -> Any:
        self.latest, *rest = super().step(actions)
        return self.latest, *rest


def compare(mode: AutoresetMode, wrap: Callable[[Envs], Envs]) -> None:
    """Steps ours and `SyncVectorEnv` alike, through episodes that fall and that run out."""
    spy = Spy(make(COUNT, autoreset_mode=mode, workers=2))

    def follow(i: int) -> Callable[[], Any]:
        return lambda: TimeLimit(Follower(lambda: spy.latest[i]), 500)

    ours = wrap(spy)
    theirs = wrap(SyncVectorEnv([follow(i) for i in range(COUNT)], autoreset_mode=mode))
    assert_same(ours.reset(seed=1), theirs.reset(seed=1))
    random, ends = np.random.default_rng(0), np.zeros(2, int)
    for _ in range(600):
        actions = random.integers(2, size=COUNT)
        actions[0] = spy.latest[0] @ [0.1, 0.5, 3, 1] > 0
        results = ours.step(actions), theirs.step(actions)
        for *_, infos in results:
            infos.get("episode", {}).pop("t", None)
        assert_same(*results)
        _, _, terminated, truncated, _ = results[0]
        ends += terminated.sum(), truncated.sum()
        if mode == AutoresetMode.DISABLED and (done := terminated | truncated).any():
            # `SyncVectorEnv` takes the mask out of the options, and so hides it from wrappers.
            observations, _ = ours.reset(options={"reset_mask": done})
            assert_same(observations, theirs.reset(options={"reset_mask": done})[0])
    assert ends[0] > 50 and ends[1] == 1
    ours.close()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_trajectories_are_those_of_sync_vector_env_bit_for_bit(mode: AutoresetMode) -> None:
    compare(mode, lambda envs: envs)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_episode_statistics_and_normalised_rewards_are_the_same(mode: AutoresetMode) -> None:
    compare(mode, lambda envs: vector.NormalizeReward(vector.RecordEpisodeStatistics(envs)))


def test_normalised_observations_are_the_same() -> None:
    compare(AutoresetMode.NEXT_STEP, vector.NormalizeObservation)


def test_a_masked_reset_keeps_the_statistics_of_the_other_episodes() -> None:
    envs = vector.RecordEpisodeStatistics(make(2, autoreset_mode="Disabled"))
    envs.reset(seed=0)
    envs.step([0, 1])
    envs.reset(options={"reset_mask": np.array([True, False])})
    assert envs.episode_lengths.tolist() == [0, 1]


def test_it_is_a_vector_env_with_the_spaces_of_cartpole() -> None:
    ours, theirs = make(3), gymnasium.make_vec("CartPole-v1", 3, "sync")
    assert isinstance(ours, VectorEnv) and isinstance(ours, ProcessVectorEnv)
    for name in ("observation_space", "action_space"):
        assert getattr(ours, name) == getattr(theirs, name)
        assert getattr(ours, f"single_{name}") == getattr(theirs, f"single_{name}")
    assert ours.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    assert repr(ours) == "ProcessVectorEnv(num_envs=3)"


def test_gymnasium_makes_it_from_a_spec() -> None:
    spec = EnvSpec("RustCartPole-v0", vector_entry_point="procworker_cartpole:make")
    envs = gymnasium.make_vec(spec, 4, autoreset_mode="SameStep")
    assert envs.reset()[0] in envs.observation_space
    assert envs.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP


def test_each_script_in_the_manual_runs() -> None:
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *sorted(root.glob("docs/*.md"))]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    scripts = [rest.partition("```")[0] for rest in text.split("```python\n")[1:]]
    assert scripts
    for script in scripts:
        subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE)


def test_the_training_script_solves_it() -> None:
    script = Path(__file__).parents[1] / "example" / "train.py"
    said = subprocess.check_output([sys.executable, script], text=True, timeout=PATIENCE)
    assert said.endswith("solved\n")
