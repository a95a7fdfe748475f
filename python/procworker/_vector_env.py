"""The vector environment, whichever language its environments are written in.

Each Rust simulator's extension has this module compiled in, with those that it imports.
"""

import operator
import warnings
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.error import ClosedEnvironmentError
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from ._arrays import objects
from ._errors import WorkerError, WorkerWarning
from ._layout import Bytes, Layout

Infos = dict[str, Any]
Flags = NDArray[np.bool_]
Rewards = NDArray[np.float64]
Seeds = int | Sequence[int | None] | None
Step = tuple[Any, Rewards, Flags, Flags, Infos]

GRACE = 5.0
"""The seconds that each environment gets to close, if nobody has called `close`."""


class Extras(NamedTuple):
    """What only some batches have. An entry begins with a place in the batch and an id."""

    loose: list[tuple[int, int, list[object]]]
    """The parts of each observation that are not in its row."""
    finals: list[tuple[int, int, Bytes | None, object]]
    """The last observation of an episode that was replaced: its row, or else the value."""
    failures: list[tuple[int, int, str, str | None]]
    """The cause in one line, and the whole report unless the process was stopped on request."""


Batch = tuple[Rewards, Flags, Flags, Infos, Extras | None]


class Native(Protocol):
    """The Rust object, which `native.rs` describes."""

    count: int
    autoreset_mode: str

    def rows(self) -> Bytes: ...
    def pids(self) -> list[int | None]: ...
    def step(self, actions: object, merges_infos: bool) -> Batch: ...
    def send(self, ids: list[int], actions: object) -> None: ...
    def recv(self, count: int | None, seconds: float | None) -> tuple[list[int], Bytes, Batch]: ...
    def reset(
        self,
        ids: list[int],
        seeds: Sequence[int | None],
        options: dict[str, Any] | None,
        merges_infos: bool,
    ) -> Batch: ...
    def render(self, ids: list[int]) -> list[Bytes | None]: ...
    def get_attr(self, ids: list[int], name: str) -> list[Any]: ...
    def set_attr(self, ids: list[int], name: str, value: object) -> None: ...
    def apply(self, ids: list[int], function: object, args: Sequence[object]) -> list[Any]: ...
    def restart(self, ids: list[int]) -> None: ...
    def shutdown(self, seconds: float) -> None: ...
    def shutdown_quietly(self, seconds: float) -> None: ...


class ProcessVectorEnv(VectorEnv[Any, Any, NDArray[Any]]):
    """Environments that run in child processes."""

    copy: bool
    """If false, the next step or reset overwrites the observations."""
    _close_timeout = 5.0
    _lends_rows = True

    def __init__(self, native: Native, layout: Layout, actions: Space[Any], copy: bool) -> None:
        self._native = native
        self._layout = layout
        self._observations = Observations(layout, native, self._lends_rows)
        # Views keep `native` alive, but are not to keep its processes.
        weakref.finalize(self, native.shutdown_quietly, GRACE * native.count)
        self.copy = copy
        self.num_envs = native.count
        self.autoreset_mode = AutoresetMode(native.autoreset_mode)
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = layout.space
        self.single_action_space = actions
        self.observation_space = batch_space(layout.space, native.count)
        self.action_space = batch_space(actions, native.count)

    def reset(
        self,
        *,
        seed: Seeds = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, Infos]:
        """Starts an episode in each environment, or in those of `options["reset_mask"]`.

        Environment `i` gets `seed + i`, or `seed[i]` from a list, and the other options. If a
        process fails meanwhile, its environments are tried once more with a derived seed. If that
        fails too, this raises `WorkerError`.
        """
        if isinstance(seed, int | np.integer) and seed >= 0:
            super().reset(seed=int(seed))
        return self._reset(seed, options, merges_infos=True)

    def step(self, actions: Any) -> Step:
        """Gives each environment its action, and waits for all of them without the GIL.

        It raises `ResetNeeded` for an environment that has no episode. An environment that failed
        has the cause in `infos["worker_failure"]`, and under `SameStep` an empty or default
        `final_info`. Ctrl-C is noticed within about 50 ms.
        """
        return self._step(actions, True)

    def send(self, actions: Any, ids: Iterable[int] | None = None) -> None:
        """Starts a step in the environments `ids`, or in all, and does not wait for it."""
        self._native.send(self._ids(ids), self._each_action(actions))

    def recv(self, count: int | None = None, timeout: float | None = None) -> Step:
        """The results of the first `count` environments to answer their `send`, or of all.

        `infos["env_id"]` says which they are, in rising order. After `timeout` seconds it raises
        `TimeoutError`, and loses nothing.
        """
        ids, step = self._receive(count, timeout)
        step[4]["env_id"] = np.array(ids, np.int64)
        step[4]["_env_id"] = np.ones(len(ids), bool)
        return step

    def step_async(self, actions: Any) -> None:
        """The first half of `step`."""
        self.send(actions)

    def step_wait(self, timeout: float | None = None) -> Step:
        """The second half of `step`."""
        return self._receive(self.num_envs, timeout)[1]

    def render(self) -> tuple[Any, ...]:
        """Each environment's frame."""
        return tuple(self._native.render(self._ids(None)))

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each environment's attribute. A Rust simulator has no method to call but `render`."""
        if args or kwargs:
            raise TypeError(f"a Rust simulator has no method `{name}`; use `set_attr`")
        return self.render() if name == "render" else tuple(self._get(None, name))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each environment's attribute. As in Gymnasium, one that is a method is called."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Sets an attribute of each environment, to its own value if `values` is a list or a tuple.

        An environment that is built anew after a failure is given its values again.
        """
        if not isinstance(values, list | tuple):
            return self._set(None, name, values)
        if len(values) != self.num_envs:
            raise ValueError(f"there are {len(values)} value(s); give {self.num_envs}, or no list")
        for i, value in enumerate(values):
            self._set([i], name, value)

    def restart(self, ids: Iterable[int] | None = None) -> None:
        """Replaces the processes of these environments, or of all, and forgets their failures.

        Follow it with `reset` to go on after a `WorkerError`.
        """
        self._native.restart(self._ids(ids))

    @property
    def pids(self) -> list[int | None]:
        """The process of each environment, or `None` while none runs."""
        return self._native.pids()

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """Ends the processes. One that takes longer than `timeout` seconds is killed.

        The default is 5 for a Rust simulator, and otherwise no limit. With `terminate` they get no
        time, and that is no failure.

        It raises `WorkerError` if a process had to be forced, or an environment's `close` has
        raised. A Python worker also runs its `atexit` handlers and flushes its files. Garbage
        collection and exit end the processes too, within 5 s for each environment.
        """
        timeout = self._close_timeout if timeout is None else timeout
        try:
            self._native.shutdown(0 if terminate else timeout)
        except WorkerError:
            self.closed = True
            if not terminate:
                raise

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError("the environments have been closed; make new ones")

    def _ids(self, ids: Iterable[int] | None) -> list[int]:
        """The environments for a call to `native`, which must be open."""
        self._check_open()
        chosen = list(range(self.num_envs) if ids is None else map(operator.index, ids))
        if wrong := [i for i in chosen if not 0 <= i < self.num_envs]:
            raise ValueError(f"there is no environment {wrong[0]}; there are {self.num_envs}")
        return chosen

    def _reset(self, seed: Seeds, options: Infos | None, merges_infos: bool) -> tuple[Any, Infos]:
        """As `reset`. `InfoForm` in `batch.rs` says what infos are like if they are not merged."""
        seeds = read_seeds(seed, self.num_envs)
        ids = self._ids(read_mask(options, self.num_envs))
        # `options` stays as it is, since wrappers read it afterwards.
        others = options and {key: value for key, value in options.items() if key != "reset_mask"}
        *_, infos, extras = self._native.reset(ids, [seeds[i] for i in ids], others, merges_infos)
        if extras:
            self._add_extras(extras, infos, self.num_envs)
        return self._observations.all(self.copy), infos

    def _step(self, actions: Any, merges_infos: bool) -> Step:
        self._check_open()
        batch = self._native.step(self._each_action(actions), merges_infos)
        rewards, terminations, truncations, infos, extras = batch
        if extras:
            self._add_extras(extras, infos, self.num_envs)
        return self._observations.all(self.copy), rewards, terminations, truncations, infos

    def _each_action(self, actions: Any) -> Any:
        """A batch of actions in the form that `native` takes."""
        return actions

    def _get(self, ids: Iterable[int] | None, name: str) -> list[Any]:
        return self._native.get_attr(self._ids(ids), name)

    def _set(self, ids: Iterable[int] | None, name: str, value: object) -> None:
        self._native.set_attr(self._ids(ids), name, value)

    def _receive(self, count: int | None, timeout: float | None) -> tuple[list[int], Step]:
        self._check_open()
        ids, rows, batch = self._native.recv(count, timeout)
        rewards, terminations, truncations, infos, extras = batch
        if extras:
            self._add_extras(extras, infos, len(ids))
        return ids, (self._observations.some(ids, rows), rewards, terminations, truncations, infos)

    def _add_extras(self, extras: Extras, infos: Infos, size: int) -> None:
        """Also warns once of each failure, in the name of whoever has called the public method."""
        loose, finals, failures = extras
        if finals:
            values = (
                value if row is None else self._observations.single(i, row)
                for _, i, row, value in finals
            )
            add_objects(infos, "final_obs", size, [final[0] for final in finals], values)
        for _, i, parts in loose:
            self._observations.loose[i] = parts
        if failures:
            places, ids, causes, reports = zip(*failures, strict=True)
            add_objects(infos, "worker_failure", size, list(places), causes)
            for report in dict.fromkeys(filter(None, reports)):
                hit = [i for i, own in zip(ids, reports, strict=True) if own == report]
                warnings.warn(self._describe_failure(hit, report), WorkerWarning, 4)

    def _describe_failure(self, ids: list[int], report: str) -> str:
        return f"environments {ids} were cut short: {report}"


class Observations:
    """The latest observation of each environment."""

    def __init__(self, layout: Layout, native: Native, lends_rows: bool) -> None:
        self.layout = layout
        self.views = layout.split(native.rows(), native.count)
        self.loose: list[Sequence[object]] = [[None] * len(layout.loose)] * native.count
        # What is handed out in place of copies. Wrappers such as `FlattenObservation` write into
        # a flat array, and no write may reach a row. So only the larger arrays are the views.
        self.reused = [
            view
            if lends_rows and view.ndim > 2 and view.dtype == space.dtype
            else view.astype(space.dtype)
            for view, space in zip(self.views, layout.spaces, strict=True)
        ]
        self.plain = self.views[0] if layout.is_one_array() else None

    def all(self, copy: bool) -> Any:
        if copy and self.plain is not None:
            return self.plain.copy()
        if copy:
            return self.layout.batch(self.layout.copies(self.views), self.loose)
        for view, array in zip(self.views, self.reused, strict=True):
            if array is not view:
                array[...] = view
        return self.layout.batch(self.reused, self.loose)

    def some(self, ids: list[int], rows: Bytes) -> Any:
        """Those of `ids`, whose `rows` have been copied."""
        arrays = self.layout.copies(self.layout.split(rows, len(ids)))
        return self.layout.batch(arrays, [self.loose[i] for i in ids])

    def single(self, i: int, row: Bytes) -> Any:
        return self.layout.single(row, self.loose[i])


def add_objects(
    infos: Infos, key: str, size: int, places: list[int], values: Iterable[Any]
) -> None:
    infos[key] = objects(size, places, values)
    infos[f"_{key}"] = np.zeros(size, bool)
    infos[f"_{key}"][places] = True


def read_seeds(seed: Seeds, count: int) -> list[int | None]:
    """The seed of each environment."""
    if seed is None:
        return [None] * count
    if not isinstance(seed, Iterable):
        seed = range(operator.index(seed), operator.index(seed) + count)
    seeds = [None if one is None else operator.index(one) for one in seed]
    if len(seeds) != count:
        raise ValueError(f"there are {len(seeds)} seed(s); give one, or {count} in a list")
    if wrong := [one for one in seeds if one is not None and not 0 <= one < 2**64]:
        raise ValueError(f"the seed {wrong[0]} is out of range; give one from 0 to 2**64 - 1")
    return seeds


def read_mask(options: dict[str, Any] | None, count: int) -> Iterable[int] | None:
    """The environments to reset, or `None` for all."""
    if not options or "reset_mask" not in options:
        return None
    mask = options["reset_mask"]
    if not isinstance(mask, np.ndarray) or mask.dtype != np.bool_:
        raise TypeError(f"'reset_mask' is {mask!r}; give a NumPy array of booleans")
    if mask.shape != (count,) or not mask.any():
        raise ValueError(f"'reset_mask' is {mask}; give {count} booleans, and at least one True")
    return [int(i) for i in np.flatnonzero(mask)]
