"""A model as the arrays and facts of an archive. All its keys start with "mdp", so others can stand beside them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Sparse
from stablemix.errors import ModelError
from stablemix.files.archive import Arrays, Facts
from stablemix.files.portable import label_from_json, portable_labels
from stablemix.mdp import MDP, Labels


def pack_mdp(mdp: MDP) -> tuple[Arrays, Facts]:
    """Everything that `unpack_mdp` needs to rebuild the model bit for bit."""
    arrays = {
        "mdp_data": mdp.P.data,
        "mdp_indices": mdp.P.indices,
        "mdp_indptr": mdp.P.indptr,
        "mdp_r": mdp.r,
        "mdp_mask": mdp.mask,
        "mdp_initial": mdp.initial,
    }
    facts = {
        "states": _pack_labels(mdp.states),
        "actions": _pack_labels(mdp.actions),
        "reachable_only": mdp.reachable_only,
        "caveat": mdp.caveat,
        "provenance": mdp.provenance(),
    }
    return arrays, {"mdp": facts}


def unpack_mdp(arrays: Mapping[str, Any], facts: Mapping[str, Any]) -> MDP:
    """The model that `pack_mdp` packed, validated afresh. Other keys are ignored."""
    try:
        own = facts["mdp"]
        mdp = MDP(
            _unpack_transitions(arrays),
            arrays["mdp_r"],
            mask=arrays["mdp_mask"],
            initial=arrays["mdp_initial"],
            states=_unpack_labels(own["states"]),
            actions=_unpack_labels(own["actions"]),
            reachable_only=own["reachable_only"],
            caveat=own["caveat"],
        )
        return mdp if own["provenance"] is None else MDP.from_provenance(mdp, own["provenance"])
    except KeyError as error:
        raise ModelError(f"The saved model is incomplete: it lacks {error}.") from error
    except (TypeError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise ModelError(f"The saved model is damaged: {error}") from error


def _unpack_transitions(arrays: Mapping[str, Any]) -> Sparse:
    n_states, n_actions = arrays["mdp_r"].shape
    parts = arrays["mdp_data"], arrays["mdp_indices"], arrays["mdp_indptr"]
    P = sp.csr_array(parts, shape=(n_states * n_actions, n_states))
    # SciPy's compiled code trusts the indices, and its own check skips a matrix that claims to be empty.
    if (np.diff(P.indptr) < 0).any():
        raise ValueError("its rows are out of order.")
    P.check_format(full_check=True)
    return P


def _pack_labels(labels: Labels) -> Any:
    if isinstance(labels, range):
        return {"range": [labels.start, labels.stop, labels.step]}
    return list(portable_labels(labels))


def _unpack_labels(packed: Any) -> Labels:
    return range(*packed["range"]) if isinstance(packed, dict) else tuple(map(label_from_json, packed))
