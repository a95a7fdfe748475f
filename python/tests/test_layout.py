"""Dict observations, infos, seeds and views."""

import gc
from typing import Any

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from procworker_probes import echo, frames, probe
from support import CUT, END, MOVE, assert_same, is_gone


class Twin(gymnasium.Env[dict[str, Any], Any]):
    """What `probe.rs` does, as one would write it for Gymnasium."""

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(7)
        self.observation_space = spaces.Dict(
            [
                ("seed", spaces.Box(0, 2**64 - 1, (), np.uint64)),
                ("image", spaces.Box(0, 255, (2, 3), np.uint8)),
                ("mask", spaces.MultiBinary(2)),
                ("place", spaces.Box(0, np.inf, (1,), np.float32)),
                ("phase", spaces.Discrete(3)),
            ]
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.given, self.moves, self.steps = seed or 0, 0, 0
        return self.observe(), {"word": "reset"}

    def step(self, action: Any) -> Any:
        self.moves, self.steps = self.moves + int(action == MOVE), self.steps + 1
        score = {"moves": self.moves, "distance": self.steps / 4, "is_over": bool(action != MOVE)}
        return self.observe(), 0.5, action == END, action == CUT, {"score": score}

    def observe(self) -> dict[str, Any]:
        return {
            "seed": np.array(self.given, np.uint64),
            "image": np.array([[0, 0, 0], [0, 0, self.moves]], np.uint8),
            "mask": np.array([1, 0], np.int8),
            "place": np.array([self.steps / 4], np.float32),
            "phase": np.int64(self.steps % 3),
        }


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_dicts_and_infos_are_laid_out_as_gymnasium_does(mode: AutoresetMode, copy: bool) -> None:
    ours = probe(4, autoreset_mode=mode, copy=copy)
    theirs = SyncVectorEnv([Twin] * 4, autoreset_mode=mode)
    assert ours.observation_space == theirs.observation_space
    assert list(ours.single_observation_space) == ["seed", "image", "mask", "place", "phase"]
    seeds = [5, None, 2**64 - 1, 5]
    assert_same(ours.reset(seed=seeds), theirs.reset(seed=seeds))
    for actions in np.random.default_rng(0).choice([MOVE, MOVE, END, CUT], (40, 4)):
        assert_same(ours.step(actions), theirs.step(actions))
        if mode == AutoresetMode.DISABLED and (done := actions != MOVE).any():
            assert_same(*(it.reset(seed=9, options={"reset_mask": done}) for it in (ours, theirs)))


def test_one_seed_is_counted_up_and_seeds_the_generator() -> None:
    envs = probe(3)
    assert envs.reset(seed=np.int64(7))[0]["seed"].tolist() == [7, 8, 9]
    assert envs.np_random_seed == 7


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"seed": [1]}, ValueError, "or 2 in a list"),
        ({"seed": -1}, ValueError, "out of range"),
        ({"seed": 2**64 - 1}, ValueError, "out of range"),
        ({"seed": 1.5}, TypeError, "integer"),
        ({"options": {"level": 3}}, ValueError, "'level'"),
        ({"options": {"reset_mask": np.array([1, 0])}}, TypeError, "array of booleans"),
        ({"options": {"reset_mask": np.array([True])}}, ValueError, "give 2 booleans"),
        ({"options": {"reset_mask": np.zeros(2, bool)}}, ValueError, "at least one"),
    ],
)
def test_a_wrong_reset_changes_nothing(arguments: Any, error: type[Exception], words: str) -> None:
    envs = probe(2)
    envs.reset(seed=3)
    with pytest.raises(error, match=words):
        envs.reset(**arguments)
    assert envs.step([MOVE, MOVE])[0]["seed"].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"autoreset_mode": "Soon"}, ValueError, "'Soon'; give an `AutoresetMode`"),
        ({"workers": 0}, ValueError, "at least one"),
        ({"workers": -1}, ValueError, "give a count"),
        ({"timeout": float("nan")}, ValueError, "positive number"),
        ({"copy": "no"}, ValueError, "`True` or `False`"),
        ({"render_mode": "human"}, ValueError, "rgb_array"),
        ({"max_episode_steps": 0}, ValueError, "at least one"),
        ({"colour": None}, TypeError, "no option `colour`"),
    ],
)
def test_a_wrong_option_is_named(options: Any, error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        probe(2, **options)


def test_an_element_that_is_no_number_is_refused() -> None:
    with pytest.raises(TypeError, match=r"`\[u8; 3\]` is no number"):
        echo("pixels")


def test_observations_are_copies_by_default() -> None:
    envs = frames(2)
    envs.reset()
    first = envs.step([1, 2])[0]
    first[1] = 9
    second = envs.step([3, 4])[0]
    assert first.shape == (2, 84, 84, 4) and first.flags.c_contiguous
    assert (first[:, 0, 0, 0].tolist(), second[:, -1, -1, -1].tolist()) == ([1, 9], [3, 4])


def test_views_follow_each_step_and_cannot_be_written() -> None:
    envs = frames(2, copy=False)
    view = envs.reset()[0]
    assert np.shares_memory(envs.step([3, 4])[0], view) and view[:, 5, 5, 0].tolist() == [3, 4]
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True


@pytest.mark.parametrize("closes", [True, False])
def test_a_view_outlives_its_environments_and_keeps_no_process(closes: bool) -> None:
    envs = frames(2, copy=False)
    envs.reset()
    corner, pids = envs.step([3, 4])[0][1, 80:], envs.pids
    if closes:
        envs.close()
    del envs
    gc.collect()
    assert all(map(is_gone, pids))
    frames(2).reset()
    assert (corner == 4).all()
