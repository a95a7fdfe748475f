"""A Rust simulator's options, attributes, images and limit on steps."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers.vector import FlattenObservation
from procworker_probes import WorkerWarning, dial, probe


def test_options_reach_a_reset_with_its_seeds() -> None:
    envs = dial(2)
    assert envs.reset(seed=10, options={"start": np.float32(0.5)})[0].tolist() == [[10.5], [11.5]]
    options = {"start": 3, "reset_mask": np.array([False, True])}
    assert envs.reset(options=options)[0].tolist() == [[10.5], [3]]
    with pytest.raises(ValueError, match=r"'strat' is unknown; there are \[\"start\""):
        envs.reset(options={"strat": 1})
    assert envs.step([1, 1])[0].tolist() == [[11.5], [4]]


def test_attributes_are_read_and_set_as_plain_values() -> None:
    envs = dial(2)
    envs.set_attr("gain", [2, 0.5])
    assert (envs.get_attr("gain"), envs.get_attr("level")) == ((2, 0.5), (None, None))
    envs.set_attr("level", {"mood": "Wild", "walls": np.eye(2, dtype=int), "limit": np.inf})
    assert envs.call("level")[1] == {"mood": "Wild", "walls": [[1, 0], [0, 1]], "limit": np.inf}
    with pytest.raises(AttributeError, match="environment 0: a dial has no `colour`"):
        envs.get_attr("colour")
    with pytest.raises(AttributeError, match="loud"):
        envs.set_attr("gain", "loud")
    with pytest.raises(TypeError, match="cannot take <object"):
        envs.set_attr("gain", object())
    envs.reset()
    assert envs.step([1, 1])[0].tolist() == [[2], [0.5]]


def test_an_attribute_outlasts_a_crash() -> None:
    envs = dial(2, workers=1, autoreset_mode="SameStep")
    envs.set_attr("gain", 9)
    envs.set_attr("gain", [3, 4])
    envs.reset()
    with pytest.warns(WorkerWarning):
        envs.step([1, 2])
    assert envs.step([1, 1])[0].tolist() == [[3], [4]]


def test_it_renders_if_it_can() -> None:
    envs = dial(2, render_mode="rgb_array")
    assert (envs.render_mode, envs.metadata["render_fps"]) == ("rgb_array", 12)
    _, frame = envs.render()
    assert (frame.shape, frame.dtype, frame[3, 20].tolist()) == ((16, 32, 3), np.uint8, [20, 3, 1])
    assert probe(1).render() == (None,)


@pytest.mark.parametrize(("mode", "cuts"), [("NextStep", [1, 4]), ("SameStep", [1, 3, 5])])
def test_episodes_are_cut_at_the_registered_limit(mode: str, cuts: list[int]) -> None:
    gym.register(f"Dial{mode}-v0", vector_entry_point="procworker_probes:dial", max_episode_steps=2)
    envs = gym.make_vec(f"Dial{mode}-v0", 2, autoreset_mode=mode)
    envs.reset()
    assert [step for step in range(6) if envs.step([1, 0])[3].all()] == cuts


def test_an_array_in_an_info_gets_an_axis_for_the_environments() -> None:
    envs = dial(2)
    envs.reset()
    infos = envs.step([1, 1])[4]
    assert (infos["mask"].dtype, infos["mask"].tolist()) == (bool, [[False, True]] * 2)
    assert (infos["trail"].dtype, infos["trail"].shape) == (np.float64, (2, 2))
    assert [trail.tolist() for trail in envs.step([0, 1])[4]["trail"]] == [[1], [2, 2]]


def test_a_wrapper_may_write_into_flat_observations_that_are_no_copies() -> None:
    envs = FlattenObservation(dial(2, copy=False))
    envs.reset()
    first = envs.step([1, 0])[0]
    first[:] = 50
    assert envs.step([1, 1])[0] is first and first.tolist() == [[2], [1]]


def test_some_environments_can_step_while_others_wait() -> None:
    envs = dial(3)
    envs.reset()
    envs.send([1, 0], [2, 0])
    observations, *_, infos = envs.recv()
    assert (infos["env_id"].tolist(), observations.tolist()) == ([0, 2], [[0], [1]])
