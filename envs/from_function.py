"""A model from a function: a delivery robot that works until its battery is low, and then charges."""

import stablemix

FULL = 8


def outcomes(state, action):
    """(probability, next state, reward) triples, or none if the action is not available."""
    place, charge = state
    if action == "deliver" and charge > 0:
        setting_out = 0.6 if place == "dock" else 0.0
        yield 0.9, ("floor", charge - 1), 1.0 - setting_out
        yield 0.1, ("floor", charge), 0.5 - setting_out  # a short trip
    if action == "charge":
        yield 1.0, ("dock", min(charge + 2, FULL)), 0.0


mdp = stablemix.MDP.from_function(outcomes, start=("dock", FULL), actions=["deliver", "charge"])
print(mdp, "with states", *mdp.states[:3], "...")
print(stablemix.StableLPAgent(mdp, delta=0.1).plan)
