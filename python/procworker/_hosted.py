"""One environment in its worker. The extension steps it, and comes here for all that is unusual."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from . import _setup
from ._arrays import convert_exactly
from ._layout import Field, Layout, Path, members, spell, walk
from ._monitors import continuing_logs
from ._pickles import from_caller


class Hosted:
    def __init__(self, index: int, maker: bytes) -> None:
        self.index = index
        make = from_caller(maker)
        with continuing_logs(since=_setup.began):
            self.env = make()
        if not isinstance(getattr(self.env, "observation_space", None), gymnasium.Space):
            raise TypeError(
                f"the maker of environment {index} gave {self.env!r}; give a `gymnasium.Env`"
            )
        self.layout = Layout.packed(self.env.observation_space)
        self.rounded: set[Path] = set()

    def pack(self, observation: object) -> tuple[bytes, list[object]]:
        """The row of an observation that is not quite what its space says, and its loose parts."""
        for path, space in walk(self.layout.space):
            if keys := [key for key, _ in members(space)]:
                self.check_group(path, keys, follow(observation, path))
        row = np.zeros(self.layout.row_size, np.uint8)
        for field in self.layout.fields:
            array = self.fit(field, follow(observation, field.path))
            row[field.offset : field.end] = array.ravel().view(np.uint8)
        return row.tobytes(), [follow(observation, path) for path, _ in self.layout.loose]

    def check_group(self, path: Path, keys: list[Any], value: object) -> None:
        if isinstance(value, Mapping):
            found = list(value)
        elif isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim):
            found = list(range(len(value)))
        else:
            raise self.misfit(path, f"is {value!r}, but its space has the parts {keys}")
        if set(found) != set(keys):
            raise self.misfit(path, f"has the parts {found}, but its space has {keys}")

    def fit(self, field: Field, value: object) -> NDArray[Any]:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise self.misfit(field.path, f"is no array: {error}") from None
        if array.size == math.prod(field.shape) == 1:
            array = array.reshape(field.shape)
        if array.shape != field.shape:
            cause = f"has the shape {array.shape}, but its space has {field.shape}"
            raise self.misfit(field.path, cause)
        may_round = field.dtype.kind == "f" and array.dtype.kind in "iuf"
        # One that is known to be rounded needs no closer look.
        if not (may_round and field.path in self.rounded):
            exact = convert_exactly(array, field.dtype)
            if exact is not None:
                return exact
        if may_round:
            with np.errstate(over="raise", under="ignore"):
                try:
                    return self.round(field, array)
                except FloatingPointError:
                    pass
        cause = f"is {value!r}, which its space's dtype {field.dtype} cannot hold"
        raise self.misfit(field.path, cause)

    def round(self, field: Field, array: NDArray[Any]) -> NDArray[Any]:
        """Gymnasium rounds too, and many environments rely on that."""
        rounded = array.astype(field.dtype)
        if field.path not in self.rounded:
            self.rounded.add(field.path)
            warnings.warn(
                f"the observation{spell(field.path)} of {type(self.env.unwrapped).__name__} is "
                f"{array.dtype}, and is rounded to its space's {field.dtype}",
                RuntimeWarning,
                stacklevel=1,
            )
        return rounded

    def misfit(self, path: Path, cause: str) -> ValueError:
        return ValueError(f"the observation{spell(path)} of environment {self.index} {cause}")


def follow(value: Any, path: Path) -> object:
    for key in path:
        value = value[key]
    return value
