"""Makes arrays of values without losing any of them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

NUMERIC = "biufc"
"""The kinds of dtype that hold numbers."""


def convert_exactly(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """`array` in another type, or `None` if that would change any element."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in NUMERIC or dtype.kind not in NUMERIC:
        return None
    if "c" in (array.dtype.kind, dtype.kind):
        return array.astype(dtype) if np.can_cast(array.dtype, dtype) else None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        # The first comparison sees a change of sign, and the second a large integer's lost digits.
        is_same = (converted == array) & (converted.astype(array.dtype) == array)
    return converted if (is_same | (np.isnan(array) & np.isnan(converted))).all() else None


def objects(count: int, places: Iterable[int], values: Iterable[object]) -> NDArray[np.object_]:
    """An array of `count` objects, with `None` in each place that has no value."""
    column = np.empty(count, object)
    for place, value in zip(places, values, strict=True):
        column[place] = value
    return column


def stack(count: int, places: list[int], values: Sequence[object]) -> NDArray[Any]:
    """The array for one key of the infos.

    As in Gymnasium it has the type of the first value. If a later one does not fit that, it has a
    wider type, or holds objects.
    """
    first = values[0]
    is_numeric = type(first) in (bool, int, float) or isinstance(first, np.number | np.ndarray)
    if is_numeric and all(isinstance(one, int | float | np.generic | np.ndarray) for one in values):
        arrays = [np.asarray(value) for value in values]
        if all(array.shape == arrays[0].shape for array in arrays):
            for dtype in candidates(arrays):
                converted = [convert_exactly(array, dtype) for array in arrays]
                if all(array is not None for array in converted):
                    column = np.zeros((count, *arrays[0].shape), dtype)
                    column[places] = converted
                    return column
    return objects(count, places, values)


def candidates(arrays: list[NDArray[Any]]) -> Iterable[np.dtype[Any]]:
    """The types that may hold all of `arrays`, from the best."""
    yield arrays[0].dtype
    dtypes = {array.dtype for array in arrays}
    if all(dtype.kind in "biu" for dtype in dtypes):
        yield from (np.dtype(np.int64), np.dtype(np.uint64))
    if all(dtype.kind in NUMERIC for dtype in dtypes):
        yield np.result_type(*dtypes)


def array_if_numeric(values: Sequence[object]) -> object:
    """The array for a sequence in a Rust simulator's info. One of anything but numbers stays."""
    try:
        array = np.asarray(values)
    except ValueError:
        return values
    # NumPy makes floats of integers that it has no one type for.
    is_exact = array.dtype.kind in NUMERIC and (array.dtype.kind != "f" or are_exact(values, array))
    return array if is_exact else values


def are_exact(values: Sequence[object], floats: NDArray[Any]) -> bool:
    is_large = np.abs(floats) >= 2**53
    return not is_large.any() or bool((np.array(values, object) == floats)[is_large].all())
