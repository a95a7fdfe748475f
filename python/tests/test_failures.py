"""Crashes, hangs, signals and forks."""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from procworker_probes import WorkerError, WorkerWarning, probe
from support import (
    ABORT,
    BAD_SEED,
    FAIL,
    HANG,
    HANGING_SEED,
    MOVE,
    PANIC,
    PATIENCE,
    eventually,
    is_gone,
)


@pytest.mark.parametrize(
    ("action", "cause"),
    [(FAIL, "solver diverged"), (PANIC, "out of range"), (ABORT, "SIGABRT"), (HANG, "overran")],
)
def test_a_failure_is_a_truncation_with_its_cause(action: int, cause: str) -> None:
    envs = probe(2, workers=2, timeout=2 if action == HANG else None)
    before, _ = envs.reset(seed=5)
    with pytest.warns(WorkerWarning, match=rf"environments \[1\] .*{cause}") as warned:
        after, rewards, terminated, truncated, infos = envs.step([MOVE, action])
    assert after["seed"][1] == 6 and all(np.array_equal(after[k][1], before[k][1]) for k in before)
    assert [one.filename for one in warned] == [__file__]
    assert (rewards.tolist(), truncated.tolist()) == ([0.5, 0], [False, True])
    assert cause in infos["worker_failure"][1] and not terminated.any()
    assert infos["_worker_failure"].tolist() == [False, True]
    infos = envs.step([MOVE, MOVE])[4]
    assert infos["word"].tolist() == [None, "reset"] and "worker_failure" not in infos


def test_under_same_step_a_crash_has_a_final_observation_and_a_new_episode() -> None:
    envs = probe(2, workers=1, autoreset_mode="SameStep")
    envs.reset()
    with pytest.warns(WorkerWarning, match=r"environments \[0, 1\]") as warned:
        observations, _, _, truncated, infos = envs.step([MOVE, ABORT])
    assert len(warned) == 1 and truncated.all() and infos["_final_obs"].all()
    assert (infos["final_obs"][0]["mask"].tolist(), observations["mask"][0, 0]) == ([1, 0], 1)
    assert envs.step([MOVE, MOVE])[4]["score"]["moves"].tolist() == [1, 1]


def test_a_reset_that_fails_is_tried_again_with_another_seed() -> None:
    with pytest.warns(WorkerWarning, match="a bad seed"):
        observations, infos = probe(2).reset(seed=[1, BAD_SEED])
    assert observations["seed"][1] not in (0, BAD_SEED) and infos["_word"].all()
    assert infos["_worker_failure"].tolist() == [False, True]


def test_a_reset_that_fails_twice_raises_its_kind_and_stack() -> None:
    envs = probe(1, build="cursed")
    with pytest.raises(WorkerError, match="a curse") as raised:
        envs.reset()
    assert raised.value.kind == "Panicked" and "Probe" in (raised.value.stack or "")
    with pytest.raises(ResetNeeded):
        envs.step([MOVE])


@pytest.mark.parametrize("options", [{"terminate": True}, {"timeout": None}])
def test_close_takes_the_arguments_of_async_vector_env(options: dict[str, object]) -> None:
    envs = probe(1)
    (pid,) = envs.pids
    envs.close(**options)
    assert envs.closed and is_gone(pid)


@pytest.mark.filterwarnings("ignore::procworker_probes.WorkerWarning")
@pytest.mark.parametrize(("action", "kind"), [(PANIC, "Panicked"), (ABORT, "Died")])
def test_past_the_limit_a_step_raises_with_the_stack_until_a_restart(
    action: int, kind: str
) -> None:
    envs = probe(1)
    envs.reset()
    with pytest.raises(WorkerError, match="no further attempt") as raised:
        for _ in range(100):
            envs.step([action])
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.kind == kind and "Probe" in error.stack and error.stack.strip() in str(error)
    with pytest.raises(WorkerError):
        envs.reset()
    envs.restart()
    envs.reset()
    assert envs.step([MOVE])[4]["score"]["moves"] == [1]


@pytest.mark.filterwarnings("ignore::procworker_probes.WorkerWarning")
def test_environments_that_were_given_up_can_be_closed() -> None:
    envs = probe(1)
    envs.reset()
    with pytest.raises(WorkerError):
        for _ in range(100):
            envs.step([ABORT])
    envs.close()
    assert envs.closed


def test_a_build_that_fails_raises_its_cause() -> None:
    with pytest.raises(WorkerError, match="no such model"):
        probe(2, build="no such model")


@pytest.mark.filterwarnings("ignore::procworker_probes.WorkerWarning")
def test_other_threads_run_during_a_step_and_cannot_join_in(tmp_path: Path) -> None:
    envs = probe(1, tmp_path / "sign")
    envs.reset()
    (pid,) = envs.pids
    with ThreadPoolExecutor() as pool:
        step = pool.submit(envs.step, [HANG])
        eventually((tmp_path / "sign").exists)
        with pytest.raises(RuntimeError, match="another call"):
            envs.reset()
        os.kill(pid, signal.SIGKILL)
        assert "SIGKILL" in step.result()[4]["worker_failure"][0]


def test_after_ctrl_c_a_reset_goes_on(tmp_path: Path) -> None:
    def interrupt() -> None:
        eventually((tmp_path / "sign").exists)
        os.kill(os.getpid(), signal.SIGINT)

    envs = probe(2, tmp_path / "sign", workers=2)
    envs.reset()
    hung = envs.pids[1]
    # A shell has its background jobs ignore SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(interrupt)
        envs.step([MOVE, HANG])
    assert is_gone(hung)
    envs.reset(options={"reset_mask": np.array([False, True])})
    with pytest.raises(ResetNeeded, match="results were lost"):
        envs.step([MOVE, MOVE])
    envs.reset()
    assert envs.step([MOVE, MOVE])[4]["score"]["moves"].tolist() == [1, 1]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize(
    "hang",
    [
        f"envs = probe(1, sign); envs.reset(); envs.step([{HANG}])",
        f"probe(1, sign).reset(seed={HANGING_SEED})",
        "probe(1, sign, 'hang')",
    ],
)
def test_a_signal_ends_a_script_that_hangs_and_its_workers(
    tmp_path: Path, hang: str, ending: signal.Signals
) -> None:
    script = f"""
import signal, sys
from procworker_probes import probe
signal.signal(signal.SIGINT, signal.default_int_handler)
sign = sys.argv[1]
{hang}
"""
    sign = tmp_path / "sign"
    with subprocess.Popen([sys.executable, "-c", script, sign], stderr=subprocess.PIPE) as run:
        eventually(lambda: sign.exists() and sign.read_text() != "")
        run.send_signal(ending)
        said = run.communicate(timeout=PATIENCE)[1]
    assert run.returncode == -ending
    assert said.endswith(b"KeyboardInterrupt\n") == (ending == signal.SIGINT)
    eventually(lambda: is_gone(int(sign.read_text())))


def test_a_fork_is_refused_and_leaves_the_workers_alone() -> None:
    script = """
import os, sys
from procworker_probes import probe
envs = probe(1)
envs.reset()
if os.fork() == 0:
    try:
        envs.step([0])
    except RuntimeError as error:
        print(error)
    sys.exit()
os.wait()
print(envs.step([0])[4]["score"]["moves"])
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=PATIENCE)
    assert said.endswith("is a fork of; make new ones\n[1]\n")
