"""Arrays in every form give one model, and bad ones are refused by name."""

import numpy as np
import pytest
import scipy.sparse as sp

from stablemix import MDP, ModelError
from stablemix.mdp import MAX_PAIRS, MAX_STATES

S, A = 4, 3
RNG = np.random.default_rng(0)
P = RNG.multinomial(8, np.full(S, 1 / S), (S, A)) / 8  # eighths are exact in float32
R = RNG.integers(-5, 6, (S, A)).astype(float)
BY_ACTION = P.transpose(1, 0, 2)


def object_vector(blocks):
    vector = np.empty(len(blocks), dtype=object)
    for place, block in enumerate(blocks):
        vector[place] = block
    return vector


TRANSITIONS = {
    "dense": (P, "sas"),
    "lists": (P.tolist(), "sas"),
    "float32": (P.astype(np.float32), "sas"),
    "fortran": (np.asfortranarray(P), "sas"),
    "flat": (P.reshape(-1, S), "sas"),
    "csr": (sp.csr_array(P.reshape(-1, S)), "sas"),
    "csc matrix": (sp.csc_matrix(P.reshape(-1, S), dtype=np.float32), "sas"),
    "lil": (sp.lil_array(P.reshape(-1, S)), "sas"),
    "dok": (sp.dok_array(P.reshape(-1, S)), "sas"),
    "3-d coo": (sp.coo_array(P), "sas"),
    "sparse by state": ([sp.csr_array(block) for block in P], "sas"),
    "by action": (BY_ACTION, "ass"),
    "3-d coo by action": (sp.coo_array(BY_ACTION), "ass"),
    "stacked by action": (sp.csr_array(BY_ACTION.reshape(-1, S)), "ass"),
    "mixed by action": ([sp.coo_matrix(BY_ACTION[0]), BY_ACTION[1], BY_ACTION[2].tolist()], "ass"),
    "dense objects": (object_vector(BY_ACTION), "ass"),
    "sparse objects": (object_vector([sp.csr_matrix(block) for block in BY_ACTION]), "ass"),
}


@pytest.mark.parametrize("form", TRANSITIONS)
def test_every_form_gives_the_same_model(form):
    given, layout = TRANSITIONS[form]
    for r in (R, R.tolist(), R.astype(np.int8), R.astype(np.float32), sp.csr_array(R)):
        mdp = MDP(given, r, layout=layout)
        assert np.array_equal(mdp.P.toarray(), P.reshape(-1, S))
        assert np.array_equal(mdp.r, R)
        assert mdp.P.dtype == mdp.r.dtype == np.float64


@pytest.mark.parametrize("dtype", [int, bool, np.uint8])
def test_integer_transitions(dtype):
    assert MDP(np.eye(2, dtype=dtype)[:, None]).P.toarray().tolist() == [[1, 0], [0, 1]]


def test_rewards_per_state_and_per_transition():
    assert np.array_equal(MDP(P, np.arange(S)).r, np.arange(S)[:, None] * np.ones(A))
    each = np.random.default_rng(1).normal(size=P.shape)
    expected = pytest.approx((P * each).sum(axis=2))
    assert MDP(P, np.where(P > 0, each, np.nan)).r == expected
    assert MDP(P, sp.csr_array(each.reshape(-1, S))).r == expected
    assert MDP(BY_ACTION, [sp.csr_array(each[:, a]) for a in range(A)], layout="ass").r == expected


@pytest.mark.parametrize(
    "row", [np.float32([0.1, 0.2, 0.7]), [0.33, 0.33, 0.33], [0.167, 0.167, 0.667], [0.0123, 0.123, 0.865]]
)
def test_rounded_rows_are_renormalised(row):
    row = np.asarray(row, dtype=float)
    assert MDP([[row]] * 3).P.toarray()[0] == pytest.approx(row / row.sum(), rel=1e-15)


@pytest.mark.parametrize(
    "row, cause",
    [
        ([0.9, 0.9, 0], "sum to 1.8"),
        ([0.5, 0.4, 0], "sum to 0.9"),
        ([0.99, 0, 0], "sum to 0.99"),
        ([0.123456, 0.5, 0.37], "sum to 0.993456"),
        ([1e308, 1e308, 0], "sum to inf"),
        ([1.2, -0.2, 0], "next state 'y' is -0.2"),
        ([0.5, 0.5, np.nan], "next state 'z' is nan"),
        ([np.inf, 0, 0], "next state 'x' is inf"),
        ([0, 0, 0], "mask="),
    ],
)
def test_bad_rows_are_refused_by_name(row, cause):
    for r in (None, np.arange(9.0).reshape(3, 1, 3)):
        with pytest.raises(ModelError, match=f"State 'y', action 'go'.*{cause}"):
            MDP([[[1, 0, 0]], [row], [[0, 0, 1]]], r, states="xyz", actions=["go"])


def test_validating_again_changes_no_bit():
    weights = np.random.default_rng(2).random((2000, 2000))
    mdp = MDP((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
    assert np.array_equal(mdp.replace().P.data, mdp.P.data)


@pytest.mark.parametrize("given", [BY_ACTION, BY_ACTION.tolist(), [sp.csr_array(block) for block in BY_ACTION]])
def test_matrices_by_action_suggest_the_layout(given):
    with pytest.raises(ModelError, match='layout="ass"'):
        MDP(given, R)


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_square_matrices_need_a_stated_layout(kind):
    cube = np.random.default_rng(3).dirichlet(np.ones(2), (2, 2))
    blocks = [kind(block) for block in cube]
    for arguments in ((blocks,), (cube, blocks)):
        with pytest.raises(ModelError, match="fits both layouts"):
            MDP(*arguments)
    assert MDP(blocks, layout="sas").P.toarray() == pytest.approx(MDP(cube, layout="sas").P.toarray())
    assert MDP(blocks, layout="ass").P.toarray() == pytest.approx(cube.transpose(1, 0, 2).reshape(4, 2))


def test_unavailable_actions_are_emptied_however_they_are_marked():
    mask = np.ones((S, A), dtype=bool)
    mask[1, 2] = False
    junk, empty = np.where(mask[..., None], P, np.nan), P * mask[..., None]
    barred = np.where(mask, R, -np.inf)
    each = np.broadcast_to(barred[..., None], P.shape)
    for mdp in (MDP(junk, R, mask=mask), MDP(junk, barred), MDP(P, each), MDP(empty, each), MDP(P, R, mask=mask * 1)):
        assert np.array_equal(mdp.mask, mask)
        assert np.array_equal(mdp.P.toarray(), empty.reshape(-1, S))
        assert np.array_equal(mdp.r, R * mask)


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"P": [[[1]], [[0, 1]]]}, "rectangular"),
        ({"P": P + 0j}, "complex"),
        ({"P": "model.csv"}, "real numbers"),
        ({"P": None}, "shape"),
        ({"P": []}, "shape"),
        ({"P": np.zeros((2, 0, 2))}, "at least one"),
        ({"P": np.zeros((S, A, S)), "r": np.ones((S, A, S))}, "sum to 0"),
        ({"P": [sp.eye_array(2), sp.eye_array(3)]}, "one shape"),
        ({"r": R.T}, "transpose"),
        ({"r": np.ones((2, 2, 2))}, "same states"),
        ({"r": [10**400] * S}, "real numbers"),
        ({"r": R * np.nan}, "State 0, action 0: the reward is nan"),
        ({"r": [0, np.inf, 0, 0]}, "State 1, action 0: the reward is inf"),
        ({"r": [0, 0, -np.inf, 0]}, "State 2 has no available action"),
        ({"mask": np.ones((A, S))}, "mask must have shape"),
        ({"mask": np.full((S, A), 0.5)}, r"mask\[0, 0\] is 0.5"),
        ({"initial": [1, 1, 0, 0]}, "initial.*sum to 2"),
        ({"initial": {}}, "initial.*sum to 0"),
        ({"initial": {9: 1}}, "no state 9"),
        ({"states": "abc"}, "4 states.*3 labels"),
        ({"states": "abca"}, "'a' stands 2 times"),
        ({"states": set("abcd")}, "in order"),
        ({"actions": 3}, "in order"),
        ({"actions": [{}, {}, {}]}, "hashable"),
        ({"layout": "ssa"}, "layout must be"),
    ],
)
def test_bad_arguments_name_the_cause(changes, cause):
    with pytest.raises(ModelError, match=cause):
        MDP(**{"P": P, "r": R} | changes)


@pytest.mark.parametrize("n_states, n_actions", [(MAX_STATES + 1, 1), (1000, MAX_PAIRS)])
def test_oversized_models_are_refused_before_allocation(n_states, n_actions):
    with pytest.raises(ModelError, match="the limit is"):
        MDP(sp.coo_array((n_states * n_actions, n_states)))


def test_a_million_states_stay_sparse():
    n = 1_000_000  # a dense copy of anything below would need terabytes
    stay = sp.eye_array(n, format="csr")
    advance = stay[np.roll(np.arange(n), -1)]
    mdp = MDP([stay, advance], [stay, 2 * advance], layout="ass")
    assert mdp.r[-1].tolist() == [1, 2]
    assert mdp.continuing([10], initial=0).core.n_states == 10
    with pytest.raises(ModelError, match="too large to be made dense"):
        mdp.as_policy(stay)
    with pytest.raises(ModelError, match="the limit is"):
        mdp.continuing(range(1000))
