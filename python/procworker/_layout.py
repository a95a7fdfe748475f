"""Where the parts of an observation lie in its row of shared memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Path = tuple[Any, ...]
"""The keys and indices that lead from an observation to one of its parts."""

FIXED = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)
"""The spaces whose values are arrays of one size."""


class Field(NamedTuple):
    """A part that lies in the row. Only a Rust simulator's has another dtype than its space."""

    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        return self.offset + self.dtype.itemsize * math.prod(self.shape)


class Layout:
    """The fields of a row, and the loose parts: those of no fixed size, which go beside it."""

    def __init__(
        self, space: Space[Any], places: Sequence[tuple[np.dtype[Any], int]], row_size: int
    ) -> None:
        """`places` has the dtype and the offset of each part that has a fixed size."""
        self.space = space
        self.row_size = row_size
        self.groups = [(path, len(keys)) for path, one in walk(space) if (keys := members(one))]
        parts = [(path, one) for path, one in walk(space) if not is_group(one)]
        self.loose = [(path, one) for path, one in parts if not isinstance(one, FIXED)]
        fixed = [(path, one) for path, one in parts if isinstance(one, FIXED)]
        self.spaces = [one for _, one in fixed]
        self.fields = [
            Field(path, dtype, one.shape or (), offset)
            for (path, one), (dtype, offset) in zip(fixed, places, strict=True)
        ]

    @classmethod
    def packed(cls, space: Space[Any]) -> "Layout":
        """The layout that has each field after the one before, in the dtype of its space."""
        places, size, alignment = [], 0, 1
        for _, part in walk(space):
            if isinstance(part, FIXED):
                dtype = np.dtype(part.dtype)
                size += -size % dtype.alignment
                places.append((dtype, size))
                size += dtype.itemsize * math.prod(part.shape or ())
                alignment = max(alignment, dtype.alignment)
        return cls(space, places, max(size + -size % alignment, 1))

    def is_one_array(self) -> bool:
        """Whether a view of the rows is all of the observations, in the dtype of their space."""
        return isinstance(self.space, FIXED) and self.fields[0].dtype == self.space.dtype

    def describe(self) -> str:
        """Text that is the same for two layouts only if one can read the other's rows."""
        parts = [f"{spell(one.path)} {one.dtype}{list(one.shape)}" for one in self.fields]
        parts += [f"{spell(path)} {type(one).__name__}" for path, one in self.loose]
        return "{" + ", ".join(part.strip() for part in parts) + "}"

    def split(self, rows: Bytes, count: int) -> list[NDArray[Any]]:
        """A view of each field of `count` rows."""
        table = rows.reshape(count, self.row_size)
        return [
            table[:, field.offset : field.end].view(field.dtype).reshape(count, *field.shape)
            for field in self.fields
        ]

    def copies(self, views: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Copies of the fields, in the types of their spaces."""
        return [view.astype(one.dtype) for view, one in zip(views, self.spaces, strict=True)]

    def batch(self, arrays: list[NDArray[Any]], loose: Sequence[Sequence[object]]) -> Any:
        """The observations that have these fields. `loose` has each environment's loose parts."""
        if isinstance(self.space, FIXED):
            return arrays[0]
        batches = (
            join(one, [parts[i] for parts in loose]) for i, (_, one) in enumerate(self.loose)
        )
        return assemble(self.space, iter(arrays), batches)

    def single(self, row: Bytes, loose: Sequence[object]) -> Any:
        """The observation in one row. Only that of a discrete space is a scalar."""
        each = zip(self.copies(self.split(row, 1)), self.spaces, strict=True)
        fixed = (it[0] if isinstance(one, spaces.Discrete) else it[0, ...] for it, one in each)
        return assemble(self.space, fixed, iter(loose))


def join(space: Space[Any], values: list[object]) -> object:
    """The batch of some values of a space that has no fixed size."""
    empty: Any = create_empty_array(space, len(values))
    return concatenate(space, values, empty)


def is_group(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def members(space: Space[Any]) -> list[tuple[Any, Space[Any]]]:
    """The key or the index of each space in a group, beside that space."""
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else []


def walk(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Space[Any]]]:
    """`space`, and then all spaces inside it."""
    yield path, space
    for key, member in members(space):
        yield from walk(member, (*path, key))


def assemble(space: Space[Any], fixed: Iterator[object], loose: Iterator[object]) -> Any:
    """The value of `space` that has these parts."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(member, fixed, loose) for key, member in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple([assemble(member, fixed, loose) for member in space.spaces])
    return next(fixed if isinstance(space, FIXED) else loose)


def spell(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)
