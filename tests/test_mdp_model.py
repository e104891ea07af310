"""What an MDP does once it is built, and building one from a function."""

import copy
import enum
import itertools
import multiprocessing
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from stablemix import MDP, ModelError


def walk(state, action):
    """Steps to the right succeed half of the time, and arriving at 3 pays."""
    if action == "right" and state < 3:
        return [(0.25, state, 0), (0.5, state + 1, 4 * (state == 2)), (0.25, state, 0), (0, "never", np.nan)]
    return [(1, state, -1)] if action == "rest" else None


@pytest.fixture
def corridor():
    return MDP.from_function(walk, 0, ["right", "rest"])


def test_from_function_adds_outcomes_up(corridor):
    assert corridor.states == (0, 1, 2, 3)
    assert corridor.mask.tolist() == [[True, True]] * 3 + [[False, True]]
    assert corridor.r.tolist() == [[0, -1], [0, -1], [2, -1], [0, -1]]
    assert corridor.P.toarray()[4].tolist() == [0, 0, 0.5, 0.5]
    assert corridor.initial.tolist() == [1, 0, 0, 0]


def test_actions_may_depend_on_the_state_or_be_an_enum():
    mdp = MDP.from_function(lambda s, a: [(1, a, s)], 2, lambda s: range(s + 1))
    assert (mdp.states, mdp.actions, mdp.mask.sum(axis=1).tolist()) == ((2, 0, 1), (0, 1, 2), [3, 1, 2])
    Move = enum.Enum("Move", "STAY GO")
    assert MDP.from_function(lambda s, a: [(1, s, a.value)], "here", Move).actions == tuple(Move)


@pytest.mark.parametrize(
    "outcomes, start, cause",
    [
        (lambda s, a: [(1, s + 1, 0)], 0, "max_states=50"),
        (lambda s, a: ((0.5**n, n, 0) for n in itertools.count(1)), 0, "max_states=50"),
        (lambda s, a: [(1, s, 0)], [0], "hashable"),
        (lambda s, a: [(1, [s], 0)], 0, "hashable next state"),
        (lambda s, a: [(1, s)], 0, "an outcome must be"),
        (lambda s, a: (1, s, 0), 0, "an outcome must be"),
        (lambda s, a: [(1.5, s, 0), (-0.5, s, 0)], 0, "-0.5"),
        (lambda s, a: [(0.7, s, 0)], "x", "State 'x', action 'go'.*sum to 0.7"),
        (lambda s, a: [(1, "end", 0)] * (s != "end"), 0, "'end' has no available action.*continuing"),
    ],
)
def test_bad_functions_name_the_cause(outcomes, start, cause):
    with pytest.raises(ModelError, match=cause):
        MDP.from_function(outcomes, start, ["go"], max_states=50)


def test_continuing_restarts_in_the_step_that_ends(corridor):
    looped = corridor.continuing([3])
    assert looped.core.states == (0, 1, 2)
    assert looped.core.P.toarray()[4].tolist() == [0.5, 0, 0.5]
    assert np.array_equal(looped.r, corridor.r)
    assert corridor.continuing([3], initial=1).core.states == (1, 2)
    assert corridor.core is corridor


@pytest.mark.parametrize("ends, cause", [([0], "restart in an end state"), ([7], "no state 7"), (3, r"such as \[3\]")])
def test_continuing_refuses_bad_ends(corridor, ends, cause):
    with pytest.raises(ModelError, match=cause):
        corridor.continuing(ends)


def assert_frozen(mdp):
    for array in (mdp.P.data, mdp.P.indices, mdp.P.indptr, mdp.r, mdp.mask, mdp.initial, mdp.analysed):
        with pytest.raises(ValueError, match="read-only"):
            array.flat[0] = 0
    with pytest.raises(AttributeError, match="replace"):
        mdp.r = None
    with pytest.raises(AttributeError, match="immutable"):
        del mdp.r


def test_a_model_shares_nothing_with_its_arguments():
    P, r, mask, initial = sp.eye_array(2, format="csr"), np.ones((2, 1)), np.ones((2, 1), bool), np.array([1.0, 0])
    mdp = MDP(P, r, mask=mask, initial=initial)
    P.data[:] = r[:] = mask[:] = initial[:] = P.indices[:] = 0
    assert (mdp.P.trace(), mdp.r.sum(), mdp.mask.sum(), mdp.initial.sum()) == (2, 2, 2, 1)
    assert_frozen(mdp)


def through_another_process(mdp):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(copy.copy, (mdp,))


@pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda mdp: pickle.loads(pickle.dumps(mdp)), through_another_process]
)
def test_copies_are_equal_and_immutable(corridor, copied):
    mdp = corridor.continuing([3])
    assert mdp.core.n_states == 3
    twin = copied(mdp)
    assert np.array_equal(twin.P.toarray(), mdp.P.toarray())
    assert twin.core.states == mdp.core.states
    assert_frozen(twin)


def test_an_integer_is_a_position_only_among_names():
    def labelled(*states):
        return MDP(np.eye(3), states=states)

    assert labelled("a", "b", "c").state_index(2) == 2
    assert labelled(2, 1, 0).state_index(np.int64(2)) == 0
    assert MDP(np.eye(3), states=range(1, 4)).state_index(1) == 0
    for mdp in (labelled(5, 6, 7), labelled("start", 5, 6), labelled(0.5, 1.5, 2.5)):
        with pytest.raises(ModelError, match="no state 1"):
            mdp.state_index(1)


def test_laws_from_labels_mappings_and_vectors():
    mdp = MDP(np.eye(2), states=np.array([[0, 1], [1, 1]]))
    assert mdp.law((0, 1)).tolist() == [1, 0]  # a label wins over the vector that it resembles
    assert mdp.law((0.25, 0.75)).tolist() == mdp.law({(1, 1): 0.75, (0, 1): 0.25}).tolist() == [0.25, 0.75]


def test_policies_are_checked_and_induce_their_chain(corridor):
    policy = corridor.as_policy([[0.3, 0.7]] * 3 + [[0, 1]])
    expected = np.einsum("sa,sat->st", policy, corridor.P.toarray().reshape(4, 2, 4))
    assert corridor.chain(policy).toarray() == pytest.approx(expected)
    assert corridor.as_policy([0, 1, 0, 1]).tolist() == [[1, 0], [0, 1]] * 2
    for bad, cause in (([0] * 4, "State 3, action 'right'"), ([2] * 4, "from 0 to 1"), (np.ones((4, 2)), "sum to 2")):
        with pytest.raises(ModelError, match=cause):
            corridor.as_policy(bad)
