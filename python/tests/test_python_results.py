"""Python environments give what `SyncVectorEnv` gives."""

import dataclasses
import enum
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
import procworker
import pytest
from gymnasium import spaces
from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from support import assert_same

gym.register_envs(ale_py)
Pair = tuple[Any, Any]


@contextmanager
def pair(makers: list[Callable[[], Any]], **options: Any) -> Iterator[Pair]:
    with closing(procworker.VectorEnv(makers, workers=2, **options)) as ours:
        yield ours, SyncVectorEnv(makers, **options)


def same(both: Pair, act: Callable[[Any], Any]) -> Any:
    results = act(both[0])
    assert_same(results, act(both[1]))
    return results


def run(both: Pair, steps: int) -> None:
    """Steps both with the same random actions."""
    assert both[0].observation_space == both[1].observation_space
    assert both[0].action_space == both[1].action_space
    same(both, lambda envs: envs.reset(seed=3))
    both[1].action_space.seed(0)
    for _ in range(steps):
        actions = both[1].action_space.sample()
        ours, theirs = (envs.step(actions) for envs in both)
        assert_same(ours, theirs)
        done = ours[2] | ours[3]
        if both[0].metadata["autoreset_mode"] == AutoresetMode.DISABLED and done.any():
            assert_same(*(envs.reset(options={"reset_mask": done}) for envs in both))


class Sampler(gym.Env[Any, Any]):
    """Shows random values of any space, and tells each action back."""

    def __init__(self, space: Callable[[], spaces.Space[Any]]) -> None:
        self.observation_space, self.action_space = space(), space()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> Any:
        ends = self.np_random.random() < 0.3
        return self.observation_space.sample(), 0.1, ends, False, {"action": [action]}


def box(dtype: Any, shape: tuple[int, ...] = (3,)) -> spaces.Box:
    return spaces.Box(0, 1, shape, dtype)


SPACES: dict[str, Callable[[], spaces.Space[Any]]] = {
    "discrete": lambda: spaces.Discrete(5, start=-2),
    "scalar box": lambda: box(np.float32, ()),
    "every dtype": lambda: spaces.Tuple([box(code) for code in "?bBhHiIlLqQefd"]),
    "nested": lambda: spaces.Dict(
        image=box(np.uint8, (3, 5)),
        inner=spaces.Tuple([spaces.MultiBinary([2, 2]), spaces.Dict(x=box(np.float64))]),
        counts=spaces.MultiDiscrete(np.array([[2, 3], [4, 5]])),
    ),
    "text": lambda: spaces.Text(8),
    "mixed": lambda: spaces.Dict(
        words=spaces.Text(4),
        place=box(np.float32),
        path=spaces.Sequence(spaces.Discrete(3)),
        graph=spaces.Graph(box(np.float32), spaces.Discrete(2)),
        either=spaces.OneOf([spaces.Discrete(2), box(np.int8)]),
    ),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, AutoresetMode.SAME_STEP) for name in SPACES]
    + [("mixed", AutoresetMode.NEXT_STEP), ("mixed", AutoresetMode.DISABLED)],
)
def test_every_space_crosses_both_ways(name: str, mode: AutoresetMode) -> None:
    with pair([lambda: Sampler(SPACES[name])] * 3, autoreset_mode=mode) as both:
        run(both, 20)


@pytest.mark.parametrize(
    ("name", "mode", "steps"),
    [
        ("CartPole-v1", AutoresetMode.DISABLED, 100),
        ("CliffWalking-v1", AutoresetMode.SAME_STEP, 50),
        ("Blackjack-v1", AutoresetMode.SAME_STEP, 20),
        ("Taxi-v4", AutoresetMode.NEXT_STEP, 50),
        ("HalfCheetah-v5", AutoresetMode.SAME_STEP, 30),
        ("ALE/Pong-v5", AutoresetMode.NEXT_STEP, 30),
    ],
)
def test_real_environments_give_the_same(
    name: str, mode: AutoresetMode, steps: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # MuJoCo writes a log where it runs.
    monkeypatch.chdir(tmp_path)
    with pair([lambda: gym.make(name, max_episode_steps=20)] * 3, autoreset_mode=mode) as both:
        assert both[0].metadata == both[1].metadata
        run(both, steps)


@pytest.mark.parametrize("copy", [True, False])
def test_gymnasiums_wrappers_work_on_top(copy: bool) -> None:
    def wrap(envs: Any) -> Any:
        envs = wrappers.NormalizeObservation(wrappers.FlattenObservation(envs))
        return wrappers.DictInfoToList(wrappers.NormalizeReward(wrappers.ClipAction(envs)))

    with pair([lambda: gym.make("Pendulum-v1", max_episode_steps=7)] * 3, copy=copy) as both:
        run((wrap(both[0]), wrap(both[1])), 20)


class Teller(gym.Env[Any, Any]):
    """Gives the info and the reward that it is told to."""

    observation_space = action_space = spaces.Discrete(2)
    told: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return 0, {"options": [options]}

    def step(self, action: int) -> Any:
        return 1, 2**24 + 1, False, False, self.told

    def add(self, first: int, second: int = 0) -> int:
        return first + second


def test_infos_and_attributes_keep_their_types() -> None:
    @dataclasses.dataclass
    class Goal:
        place: int

    class Mood(enum.Enum):
        CALM = 1

    loop: list[Any] = []
    loop.append(loop)
    values = [
        *(True, 7, 0.5, "word", None, b"bytes", "\ud800", {1, 2}, (1, [2]), Goal(3), Mood.CALM),
        *(np.float32(0.1), np.uint8(3), np.True_, np.complex64(1j), np.str_("x"), list(range(999))),
        *(np.arange(6).reshape(2, 3).T, np.ones((0, 2)), np.array(["a", "b"]), np.ones(2, ">f4")),
        *({}, {"deep": {"deeper": 1}}, OrderedDict(a=1.5)),
    ]
    with pair([Teller] * 3) as both:
        same(both, lambda envs: envs.reset(seed=1, options={"goal": Goal(1)}))
        same(both, lambda envs: envs.set_attr("told", [dict(enumerate(values)), {}, {1: 8}]))
        assert same(both, lambda envs: envs.step([0, 0, 0]))[1].tolist() == [2**24 + 1] * 3
        same(both, lambda envs: envs.get_attr("told"))
        same(both, lambda envs: (envs.call("add", 1, second=2), envs.np_random_seed))
        both[0].set_attr("told", {"loop": loop})
        back = both[0].get_attr("told")[2]["loop"]
        assert back[0] is back


def test_no_info_is_cut_to_fit_the_first() -> None:
    infos: list[dict[str, Any]] = [
        {"whole": 1, "sign": np.uint8(1), "size": np.ones(1), "huge": 1, "word": 1},
        {"whole": 2.5, "sign": -1, "size": np.ones(2), "huge": 2**70, "word": "two"},
    ]
    with closing(procworker.VectorEnv([Teller] * 2)) as envs:
        envs.reset()
        envs.set_attr("told", infos)
        batched = envs.step([0, 0])[4]
    for key in infos[0]:
        assert all(np.array_equal(batched[key][i], infos[i][key]) for i in (0, 1))


def test_spaces_may_differ_if_the_caller_says_so() -> None:
    def narrow() -> Any:
        return Sampler(lambda: spaces.Box(0, 1, (2,)))

    def widen() -> Any:
        env = narrow()
        env.observation_space = spaces.Box(0, 9, (2,))
        return env

    with pair([narrow, widen], observation_mode="different") as both:
        run(both, 5)
    with pytest.raises(ValueError, match=r"environment 1 has the observation space Box\(0.0, 9.0"):
        procworker.VectorEnv([narrow, widen])


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_send_and_recv_give_each_environment_its_own_results(mode: AutoresetMode) -> None:
    makers: list[Callable[[], Any]] = [lambda: Sampler(SPACES["mixed"])] * 5
    alone = [SyncVectorEnv([maker], autoreset_mode=mode) for maker in makers]
    actions = [one.action_space.sample() for one in alone]
    with closing(procworker.VectorEnv(makers, workers=2, autoreset_mode=mode)) as envs:
        envs.reset(seed=4)
        for i, one in enumerate(alone):
            one.reset(seed=4 + i)
            envs.send(actions[i], [i])
        with pytest.raises(AlreadyPendingCallError):
            envs.step(envs.action_space.sample())
        for _ in range(20):
            observations, rewards, terminated, _, infos = envs.recv(2)
            assert len(infos["env_id"]) == 2
            for place, i in enumerate(infos["env_id"]):
                theirs = alone[i].step(actions[i])
                assert_same(
                    {key: part[place] for key, part in observations.items()},
                    {key: part[0] for key, part in theirs[0].items()},
                )
                assert (rewards[place], terminated[place]) == (theirs[1][0], theirs[2][0])
                if "final_obs" in theirs[4]:
                    assert_same(infos["final_obs"][place], theirs[4]["final_obs"][0])
                envs.send(actions[i], [i])
        assert envs.recv()[4]["env_id"].tolist() == [0, 1, 2, 3, 4]
        with pytest.raises(NoAsyncCallError):
            envs.recv()


def test_a_step_can_be_taken_in_two_halves() -> None:
    with pair([lambda: gym.make("CartPole-v1")] * 3) as (ours, theirs):
        same((ours, theirs), lambda envs: envs.reset(seed=1))
        ours.step_async(np.array([0, 1, 0]))
        assert_same(ours.step_wait(), theirs.step(np.array([0, 1, 0])))
        with pytest.raises(ValueError, match="2 action"):
            ours.step([0, 1])
        same((ours, theirs), lambda envs: envs.step([1, 1, 1]))
