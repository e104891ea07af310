"""A criterion of your own: the Kemeny constant, the expected steps to a state drawn from the steady state."""

import gymnasium
import numpy as np

import stablemix


def kemeny(chain, law):
    """trace Z, where Z = (I − M + 1ηᵀ)⁻¹. As d trace Z = trace(Z² dM) − dηᵀ Z² 1, both gradients come from Z²."""
    fundamental = np.linalg.inv(np.eye(len(law)) - chain + law)
    squared = fundamental @ fundamental
    return np.trace(fundamental), squared.T, -squared.sum(axis=1)


if __name__ == "__main__":
    env = gymnasium.make("stablemix/Queue-v0")
    plan = stablemix.FastMixingAgent(env, max_gain_loss=0.02, criterion=kemeny).plan
    print(f"Kemeny constant: {plan.figure(plan.optimum):.1f} under the optimum, {plan.figure():.1f} under the plan")
