import pickle

import numpy as np
import pytest

import stablemix as sm
from stablemix import MDP, ModelError


def clocked(period=4, width=3, seed=0, **options):
    """A random model whose state is hour * width + level."""
    rng, n = np.random.default_rng(seed), period * width
    P = np.zeros((n, 2, n))
    for s in range(n):
        first = (s // width + 1) % period * width
        P[s, :, first : first + width] = 0.25 * rng.dirichlet(np.ones(width), 2)
        P[s, [0, 1], first + (s + np.arange(2)) % width] += 0.75
    return MDP(P, rng.random((n, 2)), layout="sas", **{"period": period} | options)


def test_phase_is_the_hour_in_any_order_of_states():
    mdp, order = clocked(6), np.random.default_rng(1).permutation(18)
    P = mdp.P.toarray().reshape(18, 2, 18)[order][:, :, order]
    assert (MDP(P, period=6).phase == (order // 3 - order[0] // 3) % 6).all()
    assert not MDP(P).phase.any()


def test_phase_covers_transient_states_and_leaves_out_unreachable_ones():
    P = np.eye(5)[[1, 2, 3, 1, 4]][:, None]
    mdp = MDP(P, initial=0, reachable_only=True, period=3)
    assert mdp.phase.tolist() == mdp.core.phase.tolist() == [0, 1, 2, 0]
    assert MDP(np.eye(4)[[1, 2, 0, 1]][:, None], period=3).phase.tolist() == [0, 1, 2, 0]
    with pytest.raises(ModelError, match=r"from state 4 to state 4.*no clock"):
        MDP(P, period=3)


@pytest.mark.parametrize("period, message", [(5, "Pass period=4"), (0, "whole"), (2.5, "whole"), ("day", "whole")])
def test_a_wrong_period_is_refused(period, message):
    with pytest.raises(ModelError, match=message):
        clocked().replace(period=period)


@pytest.mark.parametrize("name", ["model.npz", "model.csv"])
def test_the_period_is_kept(tmp_path, name):
    mdp = clocked()
    sm.write_mdp(mdp, tmp_path / name)
    for copy in (sm.read_mdp(tmp_path / name), pickle.loads(pickle.dumps(mdp)), mdp.replace(r=-mdp.r)):
        assert copy.period == 4
    sm.write_mdp(mdp.replace(period=None), tmp_path / name)
    assert sm.read_mdp(tmp_path / name).period is None
    assert sm.read_mdp(tmp_path / name, period=4).period == 4
