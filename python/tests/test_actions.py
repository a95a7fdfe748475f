"""Batches of actions, of the right form and of the wrong one."""

from typing import Any

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from procworker_probes import echo, probe
from support import ABORT, END, MOVE


def received(kind: str, actions: Any) -> Any:
    envs = echo(kind)
    envs.reset()
    return envs.step(actions)[4]


@pytest.mark.parametrize(
    ("kind", "space"),
    [
        ("index", spaces.Discrete(5)),
        ("scalar", spaces.Box(-1, 1, (1,), np.float64)),
        ("vec", spaces.Box(-1, 1, (2, 2), np.float32)),
        ("grid", spaces.Box(-9, 2**15 - 1, (2, 2), np.int16)),
        ("pad", spaces.MultiDiscrete([5, 2])),
        ("keys", spaces.MultiBinary(3)),
    ],
)
def test_each_sample_of_the_action_space_arrives_as_it_is(kind: str, space: Any) -> None:
    envs = echo(kind)
    assert envs.single_action_space == space
    envs.reset()
    envs.action_space.seed(0)
    for actions in (envs.action_space.sample() for _ in range(20)):
        arrived = np.array(envs.step(actions)[4]["info"].tolist())
        assert arrived.reshape(actions.shape).tolist() == actions.tolist()


def test_an_action_of_integers_and_floats_takes_floats() -> None:
    assert echo("mixed").single_action_space.dtype == np.float64
    assert received("mixed", [[-1, 0.5], [0, 1]])["info"].tolist() == [[-1, 0.5], [0, 1]]
    with pytest.raises(ValueError, match="needs i8"):
        received("mixed", [[0.5, 0.5], [0, 1]])


def test_integers_of_several_types_take_the_samples_of_their_space() -> None:
    space = echo("integers").action_space
    space.seed(1)
    actions = space.sample()
    assert actions.dtype == np.int64
    assert received("integers", actions)["info"].tolist() == actions.tolist()


def test_a_step_that_failed_has_no_info() -> None:
    envs = echo("index")
    envs.reset()
    envs.restart()
    assert "info" not in envs.step([1, 2])[4]


def test_a_dict_fills_the_fields_of_a_struct_by_name() -> None:
    infos = received("dict", {"push": [[0.5, 1], [0, -1]], "gear": np.array([2, 0])})
    assert (infos["gear"].tolist(), infos["push"].tolist()) == ([2, 0], [[0.5, 1], [0, -1]])


@pytest.mark.parametrize(
    "form",
    [
        lambda it: it.tolist(),
        lambda it: it.astype(np.float16),
        lambda it: it.astype(">f4"),
        lambda it: it.astype(np.uint8),
        np.asfortranarray,
        lambda it: np.repeat(it, 2, axis=2)[..., ::2],
        lambda it: np.frombuffer(b"." + it.tobytes(), it.dtype, offset=1).reshape(it.shape),
    ],
)
def test_any_layout_is_read_in_row_major_order_and_a_box_may_be_overshot(form: Any) -> None:
    infos = received("vec", form(np.arange(8.0).reshape(2, 2, 2)))
    assert infos["info"].tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("kind", "actions", "error", "words"),
    [
        ("index", [1], ValueError, r"shape \(1,\); give \(2,\)"),
        ("index", [[1], [1]], ValueError, r"shape \(2, 1\)"),
        ("index", 1, ValueError, r"shape \(\)"),
        ("index", [1.0, 2.0], TypeError, "dtype float64; give integers"),
        ("index", None, TypeError, "dtype object"),
        ("index", [0, 5], ValueError, r"environment 1 is not in Discrete\(5\)"),
        ("index", [-1, 0], ValueError, "environment 0 is not in"),
        ("vec", np.zeros((2, 4)), ValueError, r"give \(2, 2, 2\)"),
        ("scalar", [["a"], ["b"]], TypeError, "give numbers"),
        ("grid", np.full((2, 2, 2), 2**15), ValueError, "expected i16"),
        ("pad", [[4, 1], [1, 4]], ValueError, "environment 1 is not in MultiDiscrete"),
        ("keys", [[0, 1, 2]] * 2, ValueError, "not in MultiBinary"),
        ("dict", {"gear": [0, 0]}, TypeError, r'keys \["gear", "push"\]'),
        ("dict", {"gear": [0, 0], "push": [0, 0]}, ValueError, "`push` have the shape"),
    ],
)
def test_wrong_actions_are_named(
    kind: str, actions: Any, error: type[Exception], words: str
) -> None:
    with pytest.raises(error, match=words):
        received(kind, actions)


@pytest.mark.parametrize(
    ("kind", "words"),
    [("too short", "last 1 number"), ("too long", "more numbers"), ("text", "other than numbers")],
)
def test_an_action_type_that_does_not_fit_its_space_is_refused(kind: str, words: str) -> None:
    with pytest.raises(TypeError, match=f"does not fit the action space .*{words}"):
        echo(kind)


def test_a_step_that_is_refused_sends_nothing() -> None:
    envs = probe(2, autoreset_mode="Disabled", workers=2)
    with pytest.raises(ResetNeeded):
        envs.step([ABORT, ABORT])
    envs.reset()
    with pytest.raises(ValueError, match="environment 1"):
        envs.step([ABORT, 7])
    envs.step([MOVE, END])
    with pytest.raises(ResetNeeded, match="environment 1 is over"):
        envs.step([ABORT, MOVE])
    envs.reset(options={"reset_mask": np.array([False, True])})
    assert envs.step([MOVE, MOVE])[4]["score"]["moves"].tolist() == [2, 1]
    envs.close()
    envs.close()
    with pytest.raises(ClosedEnvironmentError):
        envs.step([MOVE, MOVE])
