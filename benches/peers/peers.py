"""Runs one turn of one contender in Python, named by the arguments, and prints its figures.

The method and the line of numbers are those of `meter/src/timing.rs` and `turn.rs`.
"""

import itertools
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection
from typing import Any, Protocol

ENV = "CartPole-v1"
WARM_UP_NS = 30_000_000
WINDOW_NS = 100_000_000


class VectorEnv(Protocol):
    """What all the vector environments have in common."""

    def reset(self) -> object: ...
    def step(self, actions: Any, /) -> tuple[Any, ...]: ...
    def close(self) -> None: ...


def cpu_ns(workers: Iterable[int | None]) -> int:
    """CPU time of this process, the children of `multiprocessing`, and `workers`."""
    pids = {os.getpid(), *workers, *(child.pid for child in multiprocessing.active_children())}
    # Python has no clock_getcpuclockid; this is how Linux numbers a process's CPU clock.
    return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in pids if pid)


def repeat(operation: Callable[[], None], workers: Sequence[int | None] = ()) -> None:
    """Measures `operation`, run back to back, and prints the turn."""
    now = time.perf_counter_ns
    start = now()
    while now() - start < WARM_UP_NS:
        operation()
    singles: list[int] = []
    cpu, start = cpu_ns(workers), now()
    while (before := now()) - start < WINDOW_NS:
        operation()
        singles.append(now() - before)
    cpu = cpu_ns(workers) - cpu
    print(sum(singles) / len(singles), cpu / len(singles), 0, 0, *singles)


def serve(pipe: Connection) -> None:
    while True:
        pipe.send(pipe.recv())


def echo(size: int) -> None:
    """Has a child return `size` bytes over a `multiprocessing.Pipe`."""
    near, far = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(far,), daemon=True).start()
    far.close()
    message = latest = os.urandom(size)

    def call() -> None:
        nonlocal latest
        near.send(latest)
        latest = near.recv()

    repeat(call)
    if latest != message:
        sys.exit("the answer was wrong")


def step(envs: VectorEnv, count: int) -> None:
    """Steps every environment, with the actions 0 and 1 by turns."""
    import numpy

    pushes = itertools.cycle([numpy.full(count, push, numpy.int32) for push in (0, 1)])

    def call() -> None:
        if len(envs.step(next(pushes))[0]) != count:
            sys.exit("the answer was wrong")

    envs.reset()
    repeat(call, getattr(envs, "pids", ()))
    envs.close()


def frames(mode: str, count: int) -> VectorEnv:
    """What `procworker_probes.frames` does, in Gymnasium: each step fills 84x84x4 bytes."""
    import gymnasium
    import numpy

    class Frames(gymnasium.Env[Any, Any]):
        def __init__(self) -> None:
            self.observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 4), numpy.uint8)
            self.action_space = gymnasium.spaces.Discrete(256)
            self.row = numpy.zeros((84, 84, 4), numpy.uint8)

        def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
            return self.row, {}

        def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
            self.row.fill(action)
            return self.row, 0.0, False, False, {}

    if mode == "async":
        return gymnasium.vector.AsyncVectorEnv([Frames] * count)
    return gymnasium.vector.SyncVectorEnv([Frames] * count)


def main() -> None:
    match sys.argv[1:]:
        case ["multiprocessing", size]:
            echo(int(size))
        case ["gymnasium", mode, count]:
            import gymnasium

            envs = gymnasium.make_vec(ENV, int(count), vectorization_mode=mode)
            step(envs, int(count))
        case ["gymnasium", "frames", mode, count]:
            step(frames(mode, int(count)), int(count))
        case ["procworker_cartpole", count]:
            import procworker_cartpole

            step(procworker_cartpole.make(int(count)), int(count))
        case ["procworker_probes", mode, count]:
            import procworker_probes

            step(procworker_probes.frames(int(count), copy=mode == "copy"), int(count))
        case ["envpool", count]:
            import envpool  # type: ignore[import-not-found, import-untyped, unused-ignore]

            step(envpool.make_gymnasium(ENV, num_envs=int(count)), int(count))
        case other:
            sys.exit(f"no peer does {other}")


if __name__ == "__main__":
    main()
