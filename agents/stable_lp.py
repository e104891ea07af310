"""The poster's method on a bundled model, checked by rollouts and then used to act."""

import gymnasium

import stablemix

env = gymnasium.make("stablemix/MachineReplacement-v0")
agent = stablemix.StableLPAgent(env, delta=0.1, seed=0)
print(agent.plan, agent.plan.explain(), stablemix.measure_mixing(env, agent, seed=0), sep="\n\n")

observation, total = env.reset(seed=0)[0], 0.0
for _ in range(1000):
    observation, reward, *_ = env.step(agent.predict(observation)[0])
    total += reward
print(f"\nEarned {total / 1000:.3f} a step; the plan's gain is {agent.plan.gain:.3f}.")
