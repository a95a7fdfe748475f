"""Keeps the log of a Stable-Baselines3 `Monitor` when its environment is built anew after a crash.

A new `Monitor` empties its file, which by then has all the episodes of the run.
"""

import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def continuing_logs(since: float) -> Iterator[None]:
    """Has each `Monitor` that is made meanwhile add to a log that was begun after `since`."""
    monitor: Any = sys.modules.get("stable_baselines3.common.monitor")
    if monitor is None:
        yield
        return
    original = monitor.ResultsWriter

    class ResultsWriter(original):  # type: ignore[misc, valid-type]
        def __init__(self, filename: str, header: dict[str, Any], **options: Any) -> None:
            super().__init__(filename, header, **options | {"override_existing": False})
            began = beginning_of(self.file_handler.name)
            # The time of an episode counts from the start in the log's header.
            self.offset = header["t_start"] - began if began >= since else 0.0
            if began < since:
                self.close()
                super().__init__(filename, header, **options)

        def write_row(self, epinfo: dict[str, float]) -> None:
            super().write_row(epinfo | {"t": round(epinfo["t"] + self.offset, 6)})

    monitor.ResultsWriter = ResultsWriter
    try:
        yield
    finally:
        monitor.ResultsWriter = original


def beginning_of(path: str) -> float:
    """The start in the header of a log, or zero if the file has no header."""
    with open(path, "rb") as log:
        line = log.readline()
    try:
        return float(json.loads(line.removeprefix(b"#"))["t_start"])
    except (ValueError, TypeError, KeyError):
        return 0.0
