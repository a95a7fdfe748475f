"""Pickles what goes to a worker and what comes back, exceptions included.

A class from a script or a notebook goes to a worker by value. It comes back by a number, so that
the caller gets instances of its own class, and that is not overwritten by the copy.
"""

import contextlib
import functools
import io
import marshal
import pickle
import traceback
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from ._errors import WorkerError

SENT: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
"""In a caller: the classes that have gone by value, by their numbers."""
RECEIVED: dict[type, int] = {}
"""In a worker: the numbers of those classes."""


class CallersPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: dict[int, type] = {}

    def reducer_override(self, value: object) -> Any:
        # cloudpickle would leave out the name of its file, which tracebacks need.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        # Built-in types such as that of `None` are reduced too, but have no function for a state.
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) == 6:
            self.classes[id(value)] = value
            return (*reduced[:5], functools.partial(fill_once, reduced[5]))
        return reduced


def fill_once(fill: Callable[[type, object], object], empty: type, state: object) -> None:
    """A class that comes again must keep what it and its globals have become in the worker."""
    if empty not in RECEIVED:
        fill(empty, state)


class WorkersPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: object) -> int | None:
        return RECEIVED.get(value) if isinstance(value, type) else None


class CallersUnpickler(pickle.Unpickler):
    def persistent_load(self, number: int) -> type:
        return SENT[number]


def to_worker(value: object) -> bytes:
    file = io.BytesIO()
    pickler = CallersPickler(file)
    pickler.dump(value)
    SENT.update(pickler.classes)
    pickler.dump(pickler.classes)
    return file.getvalue()


def from_caller(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value = unpickler.load()
    RECEIVED.update({one: number for number, one in unpickler.load().items()})
    return value


def to_caller(value: object) -> bytes:
    file = io.BytesIO()
    WorkersPickler(file).dump(value)
    return file.getvalue()


def from_worker(data: bytes) -> Any:
    return CallersUnpickler(io.BytesIO(data)).load()


class WorkerTraceback(Exception):
    """The cause of an exception that an environment has raised. Its text is the traceback."""


def pack_exception(error: BaseException, index: int) -> tuple[str, bytes]:
    """Its traceback, and the bytes for `unpack_exception`."""
    text = "".join(traceback.format_exception(error)).rstrip()
    # Many exceptions take other arguments than they keep, or hold what cannot be pickled.
    forms: list[object] = [error, (type(error), error.args, vars(error))]
    forms.append((type(error), (str(error),), {}))
    pickles = []
    for form in forms:
        with contextlib.suppress(Exception):
            pickles.append(to_caller(form))
    return text, pickle.dumps((index, text, pickles))


def unpack_exception(data: bytes) -> BaseException:
    index, text, pickles = pickle.loads(data)
    error: BaseException = WorkerError(text.rpartition("\n")[2])
    for form in pickles:
        with contextlib.suppress(Exception):
            error = revive(from_worker(form))
            break
    error.__cause__ = WorkerTraceback(f"in the worker of environment {index}:\n{text}")
    return error


def revive(form: Any) -> BaseException:
    if isinstance(form, BaseException):
        return form
    kind, args, attributes = form
    error: BaseException = kind.__new__(kind, *args)
    vars(error).update(attributes)
    return error
