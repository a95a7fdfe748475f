"""What the worker of a Python environment has of its caller, and how it ends."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import procworker
import pytest
from support import PATIENCE, eventually, is_gone

ENV = """
import atexit, os, sys
import gymnasium as gym, procworker

class Maze(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(9)
    def __init__(self, start=0): self.start = start
    def reset(self, seed=None, options=None): return self.start, {}
    def step(self, action): return action, 0, False, False, {}
    def do(self, function): return function(self)
"""


def script(folder: Path, body: str, *options: str, **variables: str) -> str:
    """Runs a script that has no `__main__` guard, and gives what it prints."""
    (folder / "train.py").write_text(ENV + body)
    command = [sys.executable, *options, str(folder / "train.py"), "--speed"]
    done = subprocess.run(
        command,
        capture_output=True,
        check=False,
        text=True,
        timeout=PATIENCE,
        env=os.environ | variables,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_it_has_the_scripts_classes_ids_modules_and_options(tmp_path: Path) -> None:
    (tmp_path / "beside.py").write_text("START = 4")
    body = """
import threading
gym.register("ByClass-v0", Maze, kwargs={"start": 1})
gym.register("ByName-v0", "__main__:Maze", kwargs={"start": 2})
gym.register("Locked-v0", Maze, kwargs={"start": threading.Lock()})
makers = [lambda name=name: gym.make(name) for name in ("ByClass-v0", "ByName-v0")]
envs = procworker.VectorEnv([*makers, lambda: Maze(__import__("beside").START)])
print(envs.reset()[0].tolist())
facts = lambda _: (sys.prefix, sys.path, sys.argv, sys.flags.optimize)
print(envs.call("do", facts)[0] == facts(None))

# A class that comes back is the caller's own, and still sees the script's variables.
SCALE = 1
class Goal:
    def size(self): return SCALE
goal = envs.call("do", lambda _: Goal())[0]
SCALE = 2
print(type(goal) is Goal, goal.size())
try:
    procworker.VectorEnv([lambda: gym.make("Locked-v0")])
except TypeError as error:
    print("Locked-v0 cannot be sent" in str(error))
"""
    assert script(tmp_path, body, "-O") == "[1, 2, 4]\nTrue\nTrue 2\nTrue\n"


@pytest.mark.parametrize("ending", ["envs.close()", "del envs", "pass"])
def test_it_closes_runs_atexit_and_flushes(tmp_path: Path, ending: str) -> None:
    body = f"""
class Diary(Maze):
    def __init__(self):
        sys.diary = open({str(tmp_path / "diary")!r}, "w")
        atexit.register(sys.diary.write, "at exit")
    def close(self):
        sys.diary.write("closed, ")
        print("unfinished", end="")
envs = procworker.VectorEnv([Diary])
{ending}
"""
    assert script(tmp_path, body) == "unfinished"
    assert (tmp_path / "diary").read_text() == "closed, at exit"


def test_its_libraries_share_the_cores_unless_the_user_has_chosen(tmp_path: Path) -> None:
    body = """
cores = len(os.sched_getaffinity(0))
envs = procworker.VectorEnv([Maze] * cores)
threads = lambda _: (os.environ["OMP_NUM_THREADS"], len(os.listdir("/proc/self/task")))
print(envs.call("do", threads)[0])
"""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OMP_NUM_THREADS", raising=False)
        assert script(tmp_path, body) == "('1', 1)\n"
    assert script(tmp_path, body, OMP_NUM_THREADS="3").startswith("('3', ")


def test_it_can_start_environments_of_its_own_and_a_fork_is_refused(tmp_path: Path) -> None:
    body = """
envs = procworker.VectorEnv([Maze])
def nested(_):
    inner = procworker.VectorEnv([lambda: Maze(7)])
    try:
        return inner.reset()[0].tolist()
    finally:
        inner.close()
print(envs.call("do", nested), flush=True)
if os.fork() == 0:
    try:
        envs.reset()
    except RuntimeError as error:
        print("fork" in str(error))
    sys.exit()
os.wait()
print(envs.reset()[0])
"""
    assert script(tmp_path, body) == "([7],)\nTrue\n[0]\n"


def test_it_starts_again_after_the_extension_has_been_replaced(tmp_path: Path) -> None:
    copy = tmp_path / "a folder" / "procworker"
    shutil.copytree(Path(procworker.__file__).parent, copy)
    body = """
envs = procworker.VectorEnv([lambda: Maze(3)])
path = procworker._native.__file__
os.remove(path)
open(path, "w").close()
envs.restart()
print("a folder" in path, envs.reset()[0])
"""
    assert script(tmp_path, body, PYTHONPATH=str(copy.parent)) == "True [3]\n"


def test_it_ends_with_a_caller_that_is_killed(tmp_path: Path) -> None:
    source = ENV + "envs = procworker.VectorEnv([Maze]); print(*envs.pids, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], **pipes) as caller:  # type: ignore[call-overload]
        pid = int(caller.stdout.readline())
        assert not is_gone(pid)
        caller.kill()
    eventually(lambda: is_gone(pid))


def test_it_takes_the_arguments_of_async_vector_env() -> None:
    makers = [lambda: gym.make("CartPole-v1")] * 2
    with closing(procworker.VectorEnv(makers, False, True, "spawn", max_concurrency=1)) as envs:
        assert len(set(envs.pids)) == 1
    with pytest.raises(TypeError, match="no `worker` loop"):
        procworker.VectorEnv(makers, worker=print)  # type: ignore[arg-type]


def test_workers_are_alike_and_stay_so(tmp_path: Path) -> None:
    body = """
envs = procworker.VectorEnv([Maze] * 2, workers=2)
facts = lambda _: (hash("word"), os.getcwd(), os.environ["LEVEL"])
first, second = envs.call("do", facts)
os.chdir("/")
os.environ["LEVEL"] = "late"
envs.restart()
print(first == second == envs.call("do", facts)[0])
"""
    assert script(tmp_path, body, LEVEL="early") == "True\n"


def test_a_class_that_is_sent_again_keeps_its_state(tmp_path: Path) -> None:
    body = """
TOTAL = 0
class Counting(Maze):
    own = 0
    def count(self, *_):
        global TOTAL
        TOTAL += 1
        type(self).own += 1
        return TOTAL, self.own
envs = procworker.VectorEnv([Counting])
print(envs.call("count") + envs.call("count", Counting))
"""
    assert script(tmp_path, body) == "((1, 1), (2, 2))\n"
