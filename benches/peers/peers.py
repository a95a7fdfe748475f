"""Runs one turn of one Python peer, named by the arguments, and prints its figures.

The method and the line of numbers are those of `meter/src/timing.rs` and `turn.rs`.
"""

import itertools
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Protocol

ENV = "CartPole-v1"
WARM_UP_NS = 30_000_000
WINDOW_NS = 100_000_000


class VectorEnv(Protocol):
    """What Gymnasium's and EnvPool's vector environments have in common."""

    def reset(self) -> object: ...
    def step(self, actions: Any, /) -> tuple[Any, ...]: ...
    def close(self) -> None: ...


def cpu_ns() -> int:
    """CPU time of this process and its children."""
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    # Python has no clock_getcpuclockid; this is how Linux numbers a process's CPU clock.
    return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in pids if pid)


def repeat(operation: Callable[[], None]) -> None:
    """Measures `operation`, run back to back, and prints the turn."""
    now = time.perf_counter_ns
    start = now()
    while now() - start < WARM_UP_NS:
        operation()
    singles: list[int] = []
    cpu, start = cpu_ns(), now()
    while (before := now()) - start < WINDOW_NS:
        operation()
        singles.append(now() - before)
    cpu = cpu_ns() - cpu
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
    """Steps every CartPole, pushing left and right by turns."""
    import numpy

    pushes = itertools.cycle([numpy.full(count, push, numpy.int32) for push in (0, 1)])

    def call() -> None:
        if len(envs.step(next(pushes))[0]) != count:
            sys.exit("the answer was wrong")

    envs.reset()
    repeat(call)
    envs.close()


def main() -> None:
    match sys.argv[1:]:
        case ["multiprocessing", size]:
            echo(int(size))
        case ["gymnasium", mode, count]:
            import gymnasium

            envs = gymnasium.make_vec(ENV, int(count), vectorization_mode=mode)
            step(envs, int(count))
        case ["envpool", count]:
            import envpool

            step(envpool.make_gymnasium(ENV, num_envs=int(count)), int(count))
        case other:
            sys.exit(f"no peer does {other}")


if __name__ == "__main__":
    main()
