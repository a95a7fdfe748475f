"""What a worker takes over from its caller's interpreter, before it builds an environment."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import os
import sys
import time
import traceback
from typing import Any, NamedTuple, NoReturn

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ._pickles import from_caller, to_worker


class Setup(NamedTuple):
    argv: list[str]
    directory: str
    packages: list[str]
    """Those that the caller has imported and that have registered ids."""
    specs: dict[str, bytes]
    time: float


began = 0.0
"""In a worker: when its caller began to make the vector environment."""


def check_not_reimported() -> None:
    """Refuses workers for a module that a worker is importing. Each would import it in turn."""
    if not began:
        return
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "<module>" and module != "__main__":
            raise RuntimeError(
                f"importing `{module}` makes a `VectorEnv`, and each worker has to import it too; "
                'make that in a function, or under `if __name__ == "__main__":`'
            )


def capture() -> bytes:
    """In the caller."""
    specs = list(gymnasium.registry.values())
    named = (spec.entry_point for spec in specs if isinstance(spec.entry_point, str))
    packages = {name.partition(":")[0].partition(".")[0] for name in named}
    packages = (packages & sys.modules.keys()) - {"__main__"}
    packed = {spec.id: pack(spec) for spec in specs}
    return to_worker(Setup(sys.argv, os.getcwd(), sorted(packages), packed, time.time()))


def pack(spec: EnvSpec) -> bytes:
    """One id that cannot be sent fails only the maker that uses it."""
    try:
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            maker = getattr(sys.modules["__main__"], spec.entry_point.partition(":")[2])
            spec = dataclasses.replace(spec, entry_point=maker)
        return to_worker(spec)
    except Exception as error:  # noqa: BLE001
        return to_worker(broken(spec.id, error))


def apply(data: bytes) -> None:
    """In a worker."""
    global began
    setup: Setup = from_caller(data)
    began = setup.time
    sys.argv[:] = setup.argv
    os.chdir(setup.directory)
    # A package that is imported after its ids have been copied would warn of each.
    for package in setup.packages:
        with contextlib.suppress(Exception):
            importlib.import_module(package)
    for name, spec in setup.specs.items():
        try:
            gymnasium.registry[name] = from_caller(spec)
        except Exception as error:  # noqa: BLE001
            gymnasium.registry[name] = broken(name, error)


def broken(name: str, error: Exception) -> EnvSpec:
    return EnvSpec(name, functools.partial(refuse, f"{name} cannot be sent to a worker: {error!r}"))


def refuse(cause: str, **_: Any) -> NoReturn:
    raise TypeError(cause)
