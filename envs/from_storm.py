"""A PRISM, JANI or DRN model, built by Storm (`pip install stormpy`): python from_storm.py [FILE [REWARD]]."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import stormpy

import stablemix


def built(path):
    if path.suffix == ".drn":
        return stormpy.build_model_from_drn(str(path))
    if path.suffix == ".jani":
        return stormpy.build_model(stormpy.parse_jani_model(str(path))[0])
    return stormpy.build_model(stormpy.parse_prism_program(str(path)))


def from_storm(model, reward_name=None):
    """Storm has a row for each choice, grouped by state. Action k of a state is its k-th choice."""
    if model.model_type.name not in ("MDP", "DTMC"):
        raise ValueError(f"This example is for models in discrete time, not for a {model.model_type.name}.")
    if reward_name is None and len(model.reward_models) != 1:
        raise ValueError(f"Name one of the rewards {list(model.reward_models)}.")
    rewards = model.reward_models[reward_name or next(iter(model.reward_models))]
    matrix = model.transition_matrix
    entries = [(row, entry.column, entry.value) for row in range(matrix.nr_rows) for entry in matrix.get_row(row)]
    rows, columns, values = zip(*entries, strict=True)
    P = sp.csr_array((values, (rows, columns)), shape=(matrix.nr_rows, model.nr_states))
    choices = [matrix.get_row_group_end(s) - matrix.get_row_group_start(s) for s in range(model.nr_states)]
    state = np.repeat(np.arange(model.nr_states), choices)
    r = np.zeros(matrix.nr_rows)
    if rewards.has_state_rewards:
        r += np.array(rewards.state_rewards)[state]
    if rewards.has_state_action_rewards:
        r += rewards.state_action_rewards
    return stablemix.MDP.from_pairs(state, None, P, r, initial=model.initial_states[0])


if __name__ == "__main__":
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("repair_shop.prism")
    mdp = from_storm(built(path), *sys.argv[2:3])
    print(mdp)
    print(stablemix.optimal_plan(mdp))
