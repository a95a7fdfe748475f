"""Runs one turn of one contender in Python, named by the arguments, and prints its figures.

The method and the line of numbers are those of `meter/src/timing.rs` and `turn.rs`.
"""

import importlib
import itertools
import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection
from typing import Any, Protocol, cast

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


def repeat(
    operation: Callable[[], None], workers: Sequence[int | None] = (), stretch: int = 1
) -> None:
    """Measures `operation`, run back to back, and prints the turn. `stretch` lengthens that."""
    now = time.perf_counter_ns
    start = now()
    while now() - start < WARM_UP_NS * stretch:
        operation()
    singles: list[int] = []
    cpu, start = cpu_ns(workers), now()
    while (before := now()) - start < WINDOW_NS * stretch:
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


def python_envs(library: str, name: str, count: int) -> VectorEnv:
    """So many of Gymnasium's environment `name`, as each library's users would make them."""
    import gymnasium

    def make() -> Any:
        if name.startswith("ALE/"):
            importlib.import_module("ale_py")
        return gymnasium.make(name)

    makers = [make] * count
    envs: Any
    match library:
        case "procworker":
            envs = importlib.import_module(library).VectorEnv(makers)
        case "sync":
            envs = gymnasium.vector.SyncVectorEnv(makers)
        case "async":
            envs = gymnasium.vector.AsyncVectorEnv(makers)
        case "stable_baselines3":
            vec_env = importlib.import_module("stable_baselines3.common.vec_env")
            envs = vec_env.SubprocVecEnv(makers, start_method="fork")
        case "envpool":
            envs = importlib.import_module(library).make_gymnasium(name, num_envs=count)
        case "pufferlib":
            vector = importlib.import_module("pufferlib.vector")
            emulate = importlib.import_module("pufferlib.emulation").GymnasiumPufferEnv
            # Its caller spins too, and so needs a core.
            workers = math.gcd(count, max(len(os.sched_getaffinity(0)) - 1, 1))
            envs = vector.make(
                lambda buf=None, seed=0: emulate(env=make(), buf=buf),
                backend=vector.Multiprocessing,
                num_envs=count,
                num_workers=workers,
            )
        case other:
            sys.exit(f"there is no library {other}")
    return cast(VectorEnv, envs)


def step_at_random(library: str, name: str, count: int) -> None:
    """Steps every environment, with the same random actions for each library."""
    import gymnasium
    import numpy

    envs = python_envs(library, name, count)
    space = cast(Any, python_envs("sync", name, 1)).single_action_space
    space.seed(0)
    dtype = numpy.int32 if isinstance(space, gymnasium.spaces.Discrete) else space.dtype
    batches = [numpy.array([space.sample() for _ in range(count)], dtype) for _ in range(100)]
    actions = itertools.cycle(batches)

    def call() -> None:
        if len(envs.step(next(actions))[0]) != count:
            sys.exit("the answer was wrong")

    envs.reset()
    repeat(call, getattr(envs, "pids", ()), stretch=5)
    envs.close()


def main() -> None:
    match sys.argv[1:]:
        case [_, "python-envs", library, name, count]:
            # MuJoCo and PufferLib leave files where they run.
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                step_at_random(library, name, int(count))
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
