"""The vector environment whose environments are written in Python."""

import math
import os
import secrets
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium import Env, Space
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_differing_spaces, batch_space, iterate

from . import _setup
from ._layout import FIXED, Layout
from ._native import spawn
from ._pickles import to_worker
from ._vector_env import Native, ProcessVectorEnv

Maker = Callable[[], Env[Any, Any]]
ObservationMode = str | tuple[Space[Any], Space[Any]]

THREAD_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
"""OpenBLAS, MKL and PyTorch obey the first, unless a variable of their own is set."""
HASH_SEED = str(secrets.randbits(32))


class VectorEnv(ProcessVectorEnv):
    """Takes the arguments of `AsyncVectorEnv`, and gives the results of `SyncVectorEnv`.

    Args:
        env_fns: A function for each environment, which builds it in its process.
        copy: If false, the next step or reset overwrites the observations.
        observation_mode: "same", "different", or the batched space and the single one.
        autoreset_mode: What follows the end of an episode.
        max_concurrency: The most processes.
        workers: The number of processes. The default is one for each core.
        timeout: The seconds that a process may take for its part of a step or a call.
        start_timeout: The seconds that it may take to start, and to build its environments.
        max_restarts: The most crashes of one process in 60 s that `step` goes on after. The
            default is 5.

    `shared_memory`, `context` and `daemon` have no effect, and `worker` must be `None`.
    """

    _close_timeout = math.inf
    # As under `SyncVectorEnv`, any wrapper may write into the observations.
    _lends_rows = False

    def __init__(
        self,
        env_fns: Iterable[Maker],
        shared_memory: bool = True,
        copy: bool = True,
        context: str | None = None,
        daemon: bool = True,
        worker: None = None,
        observation_mode: ObservationMode = "same",
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        max_concurrency: int | None = None,
        *,
        workers: int | None = None,
        timeout: float | None = None,
        start_timeout: float | None = None,
        max_restarts: int | None = None,
    ) -> None:
        if worker is not None:
            raise TypeError("there is no `worker` loop to replace; wrap the environments instead")
        _setup.check_not_reimported()
        self.env_fns = list(env_fns)
        # The methods that `call` has run in each environment since it last crashed.
        self._called: defaultdict[int, set[str]] = defaultdict(set)
        self.observation_mode = observation_mode
        cores = len(os.sched_getaffinity(0))
        if max_concurrency is not None:
            workers = min(cores if workers is None else workers, max_concurrency)
        processes = max(min(workers or cores, len(self.env_fns)), 1)
        native = spawn(
            command(),
            variables(threads=max(cores // processes, 1)),
            _setup.capture(),
            pickle_makers(self.env_fns),
            AutoresetMode(autoreset_mode) == AutoresetMode.SAME_STEP,
            {
                "autoreset_mode": autoreset_mode,
                "workers": workers,
                "timeout": timeout,
                "start_timeout": start_timeout,
                "max_restarts": max_restarts,
            },
        )
        try:
            self._take_over(native, copy)
        except BaseException:
            native.shutdown_quietly(0)
            raise

    def _take_over(self, native: Native, copy: bool) -> None:
        each: list[Description] = native.apply(list(range(native.count)), describe, ())
        batched, single = observation_spaces(each, self.observation_mode)
        first = each[0]
        check_all(each, "action", first.action_space, differ)
        super().__init__(native, Layout.packed(first.observation_space), first.action_space, copy)
        self.observation_space = batched
        self.single_observation_space = single
        self.metadata = {**first.metadata, **self.metadata}
        self.render_mode = first.render_mode

    def _each_action(self, actions: Any) -> Any:
        if isinstance(self.single_action_space, FIXED):
            return actions
        return iterate(self.action_space, actions)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls each environment's method. An attribute that is no method is just read."""
        return tuple(self._call(None, name, args, kwargs))

    def render(self) -> tuple[Any, ...]:
        """Each environment's frame."""
        return self.call("render")

    def _call(
        self, ids: Iterable[int] | None, name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> list[Any]:
        ids = self._ids(ids)
        outcomes: list[Outcome] = self._apply(ids, call, name, args, kwargs)
        for i, outcome in zip(ids, outcomes, strict=True):
            if outcome.was_method and name != "render":
                self._called[i].add(name)
        return [outcome.value for outcome in outcomes]

    def _describe_failure(self, ids: list[int], report: str) -> str:
        """Also names the methods whose effects a crash has undone."""
        description = super()._describe_failure(ids, report)
        called = sorted({name for i in ids for name in self._called.pop(i, ())})
        if not called:
            return description
        return (
            f"{description}\n\nThey are built anew, so whatever the calls of {called} have changed "
            "is lost. Call those again, or use `set_attr`, whose values are kept."
        )

    def _apply(self, ids: Iterable[int] | None, function: object, *args: object) -> list[Any]:
        """Runs `function(environment, *args)` in the processes."""
        return self._native.apply(self._ids(ids), function, args)

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[Any, ...]:  # type: ignore[override]
        """A copy of each environment's generator."""
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        """Each environment's seed."""
        return self.get_attr("np_random_seed")


class Description(NamedTuple):
    observation_space: Space[Any]
    action_space: Space[Any]
    metadata: dict[str, Any]
    render_mode: str | None


def describe(env: Env[Any, Any]) -> Description:
    return Description(env.observation_space, env.action_space, env.metadata, env.render_mode)


class Outcome(NamedTuple):
    value: Any
    was_method: bool


def call(env: Env[Any, Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Outcome:
    found = env.get_wrapper_attr(name)
    if callable(found):
        return Outcome(found(*args, **kwargs), was_method=True)
    return Outcome(found, was_method=False)


def has_attr(env: Env[Any, Any], name: str) -> bool:
    return env.has_wrapper_attr(name)


def command() -> list[str]:
    """What starts a worker, with this interpreter's options."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    paths = [os.path.abspath(path) for path in sys.path]
    return [sys.executable, *flags, str(Path(__file__).with_name("_boot.py")), *paths]


def variables(threads: int) -> dict[str, str]:
    """Those of each worker, and of its replacements. The user's own outrank the rest."""
    limits = (
        {} if THREAD_VARIABLES[0] in os.environ else dict.fromkeys(THREAD_VARIABLES, str(threads))
    )
    chosen = limits | dict(os.environ)
    # Otherwise each worker would go through a set of strings in an order of its own.
    if chosen.get("PYTHONHASHSEED", "") in ("", "random"):
        chosen["PYTHONHASHSEED"] = HASH_SEED
    return chosen


def pickle_makers(makers: list[Maker]) -> list[bytes]:
    """A maker that comes many times is pickled once."""
    pickles: dict[int, bytes] = {}
    for index, maker in enumerate(makers):
        if not callable(maker):
            raise TypeError(f"the maker of environment {index} is {maker!r}; give a function")
        if id(maker) not in pickles:
            try:
                pickles[id(maker)] = to_worker(maker)
            except Exception as error:
                raise TypeError(
                    f"the maker of environment {index} cannot be pickled: {error}; "
                    "have the maker itself open or build that"
                ) from error
    return [pickles[id(maker)] for maker in makers]


def observation_spaces(
    each: list[Description], mode: ObservationMode
) -> tuple[Space[Any], Space[Any]]:
    """The batched space and the single one."""
    single = each[0].observation_space
    if mode == "same":
        check_all(each, "observation", single, differ)
        return batch_space(single, len(each)), single
    if isinstance(mode, tuple):
        check_all(each, "observation", mode[1], differ_in_form)
        return mode
    if mode != "different":
        raise ValueError(f'`observation_mode` is {mode!r}; give "same", "different" or two spaces')
    check_all(each, "observation", single, differ_in_form)
    return batch_differing_spaces([one.observation_space for one in each]), single


def differ(one: Space[Any], other: Space[Any]) -> bool:
    """These are copies, so a space of the user's that cannot be compared goes by its type."""
    has_no_equality = type(one).__eq__ is object.__eq__
    return type(one) is not type(other) if has_no_equality else one != other


def differ_in_form(one: Space[Any], other: Space[Any]) -> bool:
    return not is_space_dtype_shape_equiv(one, other)


def check_all(
    each: list[Description], what: str, wanted: Space[Any], is_wrong: Callable[[Any, Any], bool]
) -> None:
    for index, description in enumerate(each):
        found = getattr(description, f"{what}_space")
        if is_wrong(found, wanted):
            raise ValueError(
                f"environment {index} has the {what} space {found}, but all must have {wanted}"
            )
