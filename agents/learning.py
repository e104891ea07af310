"""Learn a fast-mixing policy from `reset` and `step` alone, and check what the agent reports against the truth."""

import gymnasium as gym

import stablemix

env = gym.make("stablemix/MachineReplacement-v0")
agent = stablemix.LearningAgent(env, max_gain_loss=0.02, seed=0).learn(50_000)
print(agent.plan)
print("\nThe truth, from the model that the agent never saw:", stablemix.evaluate(env, agent))
print("The optimal policy:", stablemix.evaluate(env, stablemix.optimal_plan(env)))
