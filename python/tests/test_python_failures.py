"""Python environments that raise, crash, hang or are made wrongly."""

import ctypes
import importlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import NameNotFound, ResetNeeded
from procworker import VectorEnv, WorkerError, WorkerWarning
from support import eventually, is_gone


class Puppet(gym.Env[Any, Any]):
    """Its actions are functions, which it calls on itself."""

    action_space = spaces.Space[Any]()
    level = 0

    def __init__(self, space: spaces.Space[Any] | None = None) -> None:
        self.observation_space = space or spaces.Dict(n=spaces.Discrete(9), word=spaces.Text(9))
        self.shown: Any = self.observation_space.sample() if space else {"n": 0, "word": "new"}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if options:
            options["do"](self)
        return self.shown, {"level": self.level}

    def step(self, action: Any) -> Any:
        return action(self) or (self.shown, 1.0, False, False, {})

    def do(self, action: Any) -> Any:
        return action(self)


def rest(env: Puppet) -> None:
    env.shown = {"n": 1, "word": "rested"}


def segfault(_: Puppet) -> None:
    ctypes.string_at(8)


def hang(_: Puppet) -> None:
    threading.Event().wait()


def spin(_: Puppet) -> None:
    while True:
        pass


class Picky(Exception):
    def __init__(self, door: int, key: str) -> None:
        super().__init__(f"door {door} needs {key}")
        self.door = door


def test_an_exception_has_its_type_and_traceback_and_the_environment_lives_on() -> None:
    class Local(Exception):
        pass

    def raiser(make: Any) -> Any:
        def knock(env: Puppet) -> None:
            env.level += 1
            raise make()

        return knock

    cases = [
        (KeyError, "key", lambda: KeyError("key")),
        (Local, "local", lambda: Local("local")),
        (Picky, "door 3 needs gold", lambda: Picky(3, "gold")),
        (OSError, "lock", lambda: OSError(threading.Lock())),
    ]
    with closing(VectorEnv([Puppet] * 2)) as envs:
        for kind, words, make in cases:
            envs.reset()
            with pytest.raises(kind, match=words) as raised:
                envs.step([rest, raiser(make)])
            assert type(raised.value) is kind
            cause = str(raised.value.__cause__)
            assert "environment 1" in cause and "in knock\n    raise make()" in cause
            with pytest.raises(ResetNeeded):
                envs.step([rest, rest])
        assert envs.reset()[1]["level"].tolist() == [0, 4]
        with pytest.raises(Local):
            envs.reset(options={"do": raiser(Local)})
        envs.reset()
        with pytest.raises(Local):
            envs.call("do", raiser(Local))
        with pytest.raises(AttributeError, match="colour"):
            envs.get_attr("colour")
        assert envs.step([rest, rest])[1].tolist() == [1, 1]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize(
    ("action", "cause"), [(segfault, "SIGSEGV"), (hang, "overran"), (spin, "overran")]
)
def test_a_death_truncates_with_the_python_stack_and_keeps_the_attributes(
    action: Any, cause: str, mode: str
) -> None:
    timeout = None if action is segfault else 3
    with closing(VectorEnv([Puppet] * 2, workers=2, timeout=timeout, autoreset_mode=mode)) as envs:
        envs.set_attr("level", [5, 6])
        envs.reset()
        envs.step([rest, rest])
        stack = rf'(?s)environments \[1\] .*{cause}.*failures.py", line \d+ in {action.__name__}\n'
        with pytest.warns(WorkerWarning, match=stack):
            observations, rewards, _, truncated, infos = envs.step([rest, action])
        assert (rewards.tolist(), truncated.tolist()) == ([1, 0], [False, True])
        if mode == "SameStep":
            assert infos["final_obs"][1] == {"n": 1, "word": "rested"}
        else:
            assert (observations["n"][1], observations["word"][1]) == (1, "rested")
            observations, *_, infos = envs.step([rest, rest])
        assert (observations["word"][1], infos["level"][1]) == ("new", 6)


@pytest.mark.filterwarnings("ignore::procworker.WorkerWarning")
def test_past_the_limit_a_step_raises_until_a_restart() -> None:
    with closing(VectorEnv([Puppet])) as envs:
        envs.reset()
        with pytest.raises(WorkerError, match="exit code 3"):
            for _ in range(100):
                envs.step([lambda _: os._exit(3)])
        envs.restart()
        envs.reset()
        assert envs.step([rest])[1] == [1]


def test_a_module_that_makes_environments_when_imported_starts_no_chain_of_workers(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # It counts its depth, so that the chain ends even if nothing refuses it.
    (tmp_path / "eager.py").write_text(
        "import os, gymnasium, procworker\n"
        "def make(): return gymnasium.make('CartPole-v1')\n"
        "os.environ['DEPTH'] += '+'\n"
        "if len(os.environ['DEPTH']) < 4: procworker.VectorEnv([make]).close()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("DEPTH", "")
    with pytest.raises(RuntimeError, match="importing `eager` makes a `VectorEnv`"):
        importlib.import_module("eager")


def test_a_maker_may_use_a_vector_environment_of_its_own() -> None:
    def make() -> gym.Env[Any, Any]:
        with closing(VectorEnv([lambda: gym.make("CartPole-v1")])) as inner:
            assert inner.reset()[0].shape == (1, 4)
        return gym.make("CartPole-v1")

    with closing(VectorEnv([make])) as envs:
        assert envs.reset()[0].shape == (1, 4)


def test_max_restarts_sets_that_limit() -> None:
    with closing(VectorEnv([Puppet], max_restarts=1)) as envs:
        envs.reset()
        with pytest.warns(WorkerWarning):
            assert envs.step([lambda _: os._exit(3)])[3] == [True]
        envs.reset()
        with pytest.raises(WorkerError, match="exit code 4"):
            envs.step([lambda _: os._exit(4)])


def test_an_observation_that_does_not_fit_is_named() -> None:
    space = spaces.Dict(a=spaces.Box(0, 9, (2,), np.uint8), b=spaces.Tuple([spaces.Box(0, 1, ())]))
    good = {"a": np.ones(2, np.uint8), "b": (np.float32(0),)}
    cases = [
        ({**good, "a": np.ones(3, np.uint8)}, r"\['a'\] of environment 1 has the shape \(3,\)"),
        ({**good, "a": np.uint8(1)}, r"has the shape \(\)"),
        ({**good, "a": [1, 256]}, "uint8 cannot hold"),
        ({**good, "a": [1, -1]}, "uint8 cannot hold"),
        ({**good, "a": [1, 0.5]}, "uint8 cannot hold"),
        ({**good, "a": ["1", "2"]}, "uint8 cannot hold"),
        ({**good, "a": [1, [2]]}, "is no array"),
        ({**good, "b": (1e300,)}, r"\['b'\]\[0\] .* float32 cannot hold"),
        ({**good, "b": (0, 0)}, r"\['b'\] .* has the parts \[0, 1\]"),
        ({**good, "c": 1}, r"has the parts \['a', 'b', 'c'\]"),
        (None, "is None"),
    ]
    with closing(VectorEnv([lambda: Puppet(space)] * 2, workers=1)) as envs:

        def show(observation: Any, *rest: Any) -> Any:
            envs.reset()
            wrong = (observation, *(rest or (0, False, False, {})))
            return envs.step([lambda _: None, lambda _: wrong])[0]

        for observation, words in cases:
            with pytest.raises(ValueError, match=words):
                show(observation)
        with pytest.raises(TypeError, match=r"step of environment 1 .* two flags"):
            show(good, 0, False, {})
        with pytest.raises(TypeError, match="reward of environment 1"):
            show(good, "much", False, False, {})
        with pytest.raises(TypeError, match="info of environment 1"):
            show(good, 0, False, False, None)
        assert show({**good, "b": (np.ones(1),)}, np.ones(1), False, False, {})["b"][0][1] == 1
        assert show({"b": [1], "a": [2.0, True]})["a"][1].tolist() == [2, 1]


def test_rounding_is_told_of_once(capfd: pytest.CaptureFixture[str]) -> None:
    with closing(VectorEnv([lambda: Puppet(spaces.Box(0, 1, (1,)))])) as envs:
        envs.reset()
        for _ in range(2):
            observations = envs.step([lambda _: (np.array([0.1]), 0, False, False, {})])[0]
    assert observations[0, 0] == np.float32(0.1)
    assert capfd.readouterr().err.count("is rounded to its space's float32") == 1


def test_a_wrong_maker_is_named() -> None:
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"environment 1 cannot be pickled.*lock"):
        VectorEnv([Puppet, lambda: lock and Puppet()])
    with pytest.raises(TypeError, match="maker of environment 0 is <"):
        VectorEnv([Puppet()])  # type: ignore[list-item]
    with pytest.raises(TypeError, match="maker of environment 0 gave None"):
        VectorEnv([lambda: None])  # type: ignore[list-item, return-value]
    with pytest.raises(ValueError, match="at least one environment"):
        VectorEnv([])
    with pytest.raises(NameNotFound) as raised:
        VectorEnv([Puppet, lambda: gym.make("Nowhere-v0")])
    assert "environment 1" in str(raised.value.__cause__)
    with pytest.raises(WorkerError, match=r"(?s)SIGSEGV.* in segfault"):
        VectorEnv([lambda: Puppet().do(segfault)])


@pytest.mark.parametrize(
    ("other", "words"),
    [("Acrobot-v1", r"observation space \{float32\[6\]\}"), ("MountainCar-v0", "action space")],
)
def test_spaces_that_differ_are_named(other: str, words: str) -> None:
    with pytest.raises(ValueError, match=f"environment 1 has the {words}"):
        VectorEnv([lambda: gym.make("MountainCarContinuous-v0"), lambda: gym.make(other)])


@pytest.mark.parametrize("how", ["step", "call", "recv"])
def test_ctrl_c_ends_a_wait_and_a_reset_goes_on(tmp_path: Path, how: str) -> None:
    sign = tmp_path / "sign"

    def stall(env: Puppet) -> None:
        sign.touch()
        hang(env)

    def interrupt() -> None:
        eventually(sign.exists)
        with pytest.raises(RuntimeError, match="another call"):
            eventually(lambda: not envs.pids)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell has its background jobs ignore SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with closing(VectorEnv([Puppet])) as envs:
        envs.reset()
        (pid,) = envs.pids
        if how == "recv":
            envs.send([stall])
            with pytest.raises(TimeoutError):
                envs.recv(timeout=0.01)
        waits: dict[str, Any] = {
            "step": lambda: envs.step([stall]),
            "call": lambda: envs.call("do", stall),
            "recv": envs.recv,
        }
        with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
            pool.submit(interrupt)
            waits[how]()
        if how == "recv":
            assert not is_gone(pid)
            envs.restart()
        assert is_gone(pid)
        envs.reset()
        assert envs.step([rest])[1] == [1]


def test_resets_of_one_environment_after_another_go_on_from_an_exception() -> None:
    with closing(VectorEnv([Puppet] * 2)) as envs:
        envs.reset()
        with pytest.raises(ZeroDivisionError):
            envs.step([rest, lambda _: 1 / 0])
        for mask in np.eye(2, dtype=bool):
            with pytest.raises(ResetNeeded):
                envs.step([rest, rest])
            envs.reset(options={"reset_mask": mask})
        assert envs.step([rest, rest])[1].tolist() == [1, 1]


def test_the_warning_of_a_crash_names_the_calls_that_it_has_undone() -> None:
    with closing(VectorEnv([Puppet] * 2, workers=2, autoreset_mode="SameStep")) as envs:
        envs.call("do", lambda env: setattr(env, "level", 3))
        assert envs.get_attr("level") == (3, 3)
        envs.reset()
        with pytest.warns(WorkerWarning, match=r"calls of \['do'\] have changed is lost"):
            envs.step([rest, segfault])
        assert envs.get_attr("level") == (3, 0)
        with pytest.warns(WorkerWarning) as again:
            envs.step([rest, segfault])
        assert "calls of" not in str(again[0].message)


def test_a_close_that_raises_is_a_failure(capfd: pytest.CaptureFixture[str]) -> None:
    envs = VectorEnv([Puppet])
    envs.set_attr("close", lambda: 1 / 0)
    with pytest.raises(WorkerError, match="exit code 1"):
        envs.close()
    assert envs.closed and "ZeroDivisionError" in capfd.readouterr().err


def test_close_waits_until_ctrl_c(tmp_path: Path) -> None:
    def stall() -> None:
        (tmp_path / "sign").touch()
        threading.Event().wait()

    def interrupt() -> None:
        eventually((tmp_path / "sign").exists)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    envs = VectorEnv([Puppet])
    envs.set_attr("close", stall)
    (pid,) = envs.pids
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(interrupt)
        envs.close()
    assert is_gone(pid)
