"""The classes that Python sees. `classes.rs` compiles this file into each extension."""

import contextlib
import math
import operator
import warnings
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium import Space, spaces
from gymnasium.error import ClosedEnvironmentError
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

Infos = dict[str, Any]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Failure = tuple[int, str, str | None]
Finals = tuple[list[int], Bytes]

GRACE = 5.0
"""The seconds that a process gets to drop its environments."""


class Native(Protocol):
    """The Rust object, which `native.rs` describes."""

    count: int
    autoreset_mode: str
    observation_space: Space[Any]
    action_space: Space[Any]
    fields: list[tuple[np.dtype[Any], int]]
    row_size: int

    def rows(self) -> Bytes: ...
    def pids(self) -> list[int | None]: ...
    def step(
        self, actions: object
    ) -> tuple[NDArray[np.float64], Flags, Flags, Infos, Finals | None, list[Failure]]: ...
    def reset(self, ids: list[int], seeds: Sequence[int | None]) -> list[Failure]: ...
    def infos(self, ids: list[int]) -> Infos: ...
    def restart(self, ids: list[int]) -> None: ...
    def shutdown(self, seconds: float) -> None: ...


class WorkerError(RuntimeError):
    """A failure that the environments cannot go on from. Its text has the worker's stack."""

    kind: str = "Failed"
    """The name of procworker's `ErrorKind`, such as "Died", "Panicked" or "Timeout"."""
    stack: str | None = None
    """The worker's stack alone, if there is one."""


class WorkerWarning(RuntimeWarning):
    """Some environments failed or crashed, and are built anew."""


class ProcessVectorEnv(VectorEnv[Any, Any, NDArray[Any]]):
    """Rust environments that run in child processes."""

    copy: bool
    """If false, observations are read-only views, which the next step or reset overwrites."""

    def __init__(self, native: Native, copy: bool) -> None:
        self._native = native
        self._layout = Layout(native)
        self._views = self._layout.split(native.rows(), native.count)
        # Views keep `native` alive, but are not to keep its processes.
        weakref.finalize(self, shut_down_quietly, native)
        self.copy = copy
        self.num_envs = native.count
        self.metadata = {"autoreset_mode": AutoresetMode(native.autoreset_mode)}
        self.single_observation_space = native.observation_space
        self.single_action_space = native.action_space
        self.observation_space = batch_space(native.observation_space, native.count)
        self.action_space = batch_space(native.action_space, native.count)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, Infos]:
        """Starts an episode in each environment, or in those of `options["reset_mask"]`.

        Environment `i` gets `seed + i`, or `seed[i]` from a list.
        """
        self._check_open()
        seeds, ids = read_seeds(seed, self.num_envs), read_mask(options, self.num_envs)
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        failures = self._native.reset(ids, [seeds[i] for i in ids])
        infos = self._native.infos(ids)
        if failures:
            self._report(failures, infos)
        return self._layout.join(self._views, self.copy), infos

    def step(self, actions: Any) -> tuple[Any, NDArray[np.float64], Flags, Flags, Infos]:
        """Gives each environment its action, and waits for all of them without the GIL."""
        self._check_open()
        rewards, terminations, truncations, infos, finals, failures = self._native.step(actions)
        if finals:
            ids, rows = finals
            self._add_objects(infos, "final_obs", ids, self._layout.each(rows, len(ids)))
        if failures:
            self._report(failures, infos)
        return self._layout.join(self._views, self.copy), rewards, terminations, truncations, infos

    def restart(self, ids: Iterable[int] | None = None) -> None:
        """Replaces the processes of these environments, or of all, and forgets their failures.

        Follow it with `reset` to go on after a `WorkerError`.
        """
        self._check_open()
        self._native.restart(list(range(self.num_envs) if ids is None else ids))

    @property
    def pids(self) -> list[int | None]:
        """The process of each environment, or `None` while none runs."""
        return self._native.pids()

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """Ends the processes. One that takes longer than `timeout` seconds, or 5, is killed.

        With `terminate` they get no time, and that is no failure.
        """
        try:
            self._native.shutdown(0 if terminate else GRACE if timeout is None else timeout)
        except WorkerError:
            self.closed = True
            if not terminate:
                raise

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError("the environments have been closed; make new ones")

    def _add_objects(self, infos: Infos, key: str, ids: list[int], values: Iterable[Any]) -> None:
        objects, mask = np.empty(self.num_envs, object), np.zeros(self.num_envs, bool)
        for i, value in zip(ids, values, strict=True):
            objects[i], mask[i] = value, True
        infos[key], infos[f"_{key}"] = objects, mask

    def _report(self, failures: list[Failure], infos: Infos) -> None:
        """Adds the causes to `infos`, and warns once of each."""
        ids, causes, reports = zip(*failures, strict=True)
        self._add_objects(infos, "worker_failure", list(ids), causes)
        for report in dict.fromkeys(filter(None, reports)):
            hit = [i for i, own in zip(ids, reports, strict=True) if own == report]
            warnings.warn(f"environments {hit} were cut short: {report}", WorkerWarning, 3)


class Layout:
    """Where the arrays of an observation lie in a row, and the types that its space gives them."""

    def __init__(self, native: Native) -> None:
        whole = native.observation_space
        self.names = list(whole) if isinstance(whole, spaces.Dict) else None
        self.parts = list(whole.values()) if isinstance(whole, spaces.Dict) else [whole]
        self.fields = native.fields
        self.row_size = native.row_size

    def split(self, rows: Bytes, count: int) -> list[NDArray[Any]]:
        """A view of each field of `count` rows."""
        table, views = rows.reshape(count, self.row_size), []
        for (dtype, offset), part in zip(self.fields, self.parts, strict=True):
            shape = part.shape or ()
            end = offset + dtype.itemsize * math.prod(shape)
            views.append(table[:, offset:end].view(dtype).reshape(count, *shape))
        return views

    def join(self, views: list[NDArray[Any]], copy: bool) -> Any:
        """The batch of observations. A field whose space has another type is always a copy."""
        if self.names is None:
            return views[0].astype(self.parts[0].dtype, copy=copy)
        each = zip(self.names, views, self.parts, strict=True)
        return {name: view.astype(part.dtype, copy=copy) for name, view, part in each}

    def each(self, rows: Bytes, count: int) -> list[Any]:
        """The observation in each of `count` rows. Only that of a discrete space is a scalar."""
        columns = []
        for view, part in zip(self.split(rows, count), self.parts, strict=True):
            batch = view.astype(part.dtype)
            is_scalar = isinstance(part, spaces.Discrete)
            columns.append([batch[i] if is_scalar else batch[i, ...] for i in range(count)])
        if self.names is None:
            return columns[0]
        return [dict(zip(self.names, one, strict=True)) for one in zip(*columns, strict=True)]


def read_seeds(seed: int | Sequence[int | None] | None, count: int) -> list[int | None]:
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


def read_mask(options: dict[str, Any] | None, count: int) -> list[int]:
    """The environments to reset. `options` stays as it is, since wrappers read it afterwards."""
    options = options or {}
    if unknown := [key for key in options if key != "reset_mask"]:
        raise ValueError(f"the options {unknown} are unknown; the only one is 'reset_mask'")
    mask = options.get("reset_mask", np.ones(count, bool))
    if not isinstance(mask, np.ndarray) or mask.dtype != np.bool_:
        raise TypeError(f"'reset_mask' is {mask!r}; give a NumPy array of booleans")
    if mask.shape != (count,) or not mask.any():
        raise ValueError(f"'reset_mask' is {mask}; give {count} booleans, and at least one True")
    return [int(i) for i in np.flatnonzero(mask)]


def shut_down_quietly(native: Native) -> None:
    """For environments that nobody has closed, and so nobody is there to hear of a failure."""
    with contextlib.suppress(RuntimeError):
        native.shutdown(GRACE)
