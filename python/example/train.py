"""Learns to balance CartPole by cross-entropy search, trying 64 linear policies at once."""

import numpy as np
import procworker_cartpole

POPULATION, ELITE, SOLVED = 64, 8, 475

envs = procworker_cartpole.make(POPULATION)
random = np.random.default_rng(0)
mean, spread = np.zeros(4), np.ones(4)

for generation in range(50):
    policies = random.normal(mean, spread, (POPULATION, 4))
    scores, is_playing = np.zeros(POPULATION), np.ones(POPULATION, bool)
    observations, _ = envs.reset(seed=generation * POPULATION)
    while is_playing.any():
        actions = (policies * observations).sum(axis=1) > 0
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        scores += rewards * is_playing
        is_playing &= ~(terminated | truncated)

    print(f"generation {generation}: {scores.mean():.0f} steps on average")
    if scores.mean() >= SOLVED:
        print("solved")
        break
    best = policies[scores.argsort()[-ELITE:]]
    mean, spread = best.mean(axis=0), best.std(axis=0) + 0.01

envs.close()
