"""What the tests share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# The actions of a probe, and the seeds for which its reset fails and hangs.
MOVE, END, CUT, FAIL, PANIC, ABORT, HANG = range(7)
BAD_SEED, HANGING_SEED = 666, 777

PATIENCE = 60
"""So many seconds that only a hang exceeds them."""


def eventually(holds: Callable[[], bool]) -> None:
    """Waits for a state that sends no event."""
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def is_gone(pid: int | None) -> bool:
    """Whether the process has ended. An orphan's zombie may stay where nobody reaps it."""
    assert pid is not None
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def assert_same(ours: Any, theirs: Any) -> None:
    """Compares values, shapes and types, through dicts, tuples, lists and arrays of objects."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        assert_same(tuple(ours[key] for key in theirs), tuple(theirs.values()))
    elif isinstance(theirs, tuple | list) or getattr(theirs, "dtype", None) == np.object_:
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)
