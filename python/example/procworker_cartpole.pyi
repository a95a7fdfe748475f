from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypedDict

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

__all__ = ["ProcessVectorEnv", "WorkerError", "WorkerWarning", "make"]

_Observations: TypeAlias = NDArray[np.float32]
_Flags: TypeAlias = NDArray[np.bool_]
_Step: TypeAlias = tuple[_Observations, NDArray[np.float64], _Flags, _Flags, dict[str, Any]]

def make(num_envs: int, **options: Unpack[_Options]) -> ProcessVectorEnv: ...

# The rest is the same in every module that calls `add_classes`.

class _Options(TypedDict, total=False):
    autoreset_mode: AutoresetMode | str | None
    copy: bool | None
    max_episode_steps: int | None
    render_mode: str | None
    workers: int | None
    start_timeout: float | None
    max_restarts: int | None
    timeout: float | None

class ProcessVectorEnv(VectorEnv[_Observations, ArrayLike, NDArray[Any]]):
    copy: bool
    def __init__(self, native: object, layout: object, actions: object, copy: bool) -> None: ...
    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[_Observations, dict[str, Any]]: ...
    def step(self, actions: ArrayLike) -> _Step: ...
    def send(self, actions: ArrayLike, ids: Iterable[int] | None = None) -> None: ...
    def recv(self, count: int | None = None, timeout: float | None = None) -> _Step: ...
    def step_async(self, actions: ArrayLike) -> None: ...
    def step_wait(self, timeout: float | None = None) -> _Step: ...
    def render(self) -> tuple[Any, ...]: ...
    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]: ...
    def get_attr(self, name: str) -> tuple[Any, ...]: ...
    def set_attr(self, name: str, values: Any) -> None: ...
    def restart(self, ids: Iterable[int] | None = None) -> None: ...
    @property
    def pids(self) -> list[int | None]: ...
    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None: ...

class WorkerError(RuntimeError):
    kind: str
    stack: str | None

class WorkerWarning(RuntimeWarning): ...
