"""The archive: a versioned .npz file of named arrays and JSON metadata, free of pickles, and a model in it."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Sparse
from stablemix.errors import ModelError
from stablemix.files.cells import portable_labels
from stablemix.files.disk import FilePath, atomic_path, check_bytes, naming, opened
from stablemix.mdp import MDP, SETTINGS, Labels

Arrays: TypeAlias = dict[str, np.ndarray]
Metadata: TypeAlias = dict[str, Any]

ARCHIVE_VERSION = 2
MANIFEST = "stablemix"  # the array whose bytes are the JSON text {"version", "kind", "facts"}


def write_archive(path: FilePath, kind: str, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, object]) -> None:
    """Write an archive atomically.

    Args:
        path: Exactly where to write: no suffix is added.
        kind: What the archive holds, such as "plan". `read_archive` checks it.
        arrays: Arrays of numbers or strings, by name.
        metadata: Anything that JSON holds, infinities and NumPy values.

    Raises:
        ModelError: If the arrays are past the size limit.
        OSError: If the file cannot be written.
    """
    if MANIFEST in arrays:
        raise ValueError(f"The array name {MANIFEST!r} is reserved.")
    manifest = json.dumps({"version": ARCHIVE_VERSION, "kind": kind, "facts": dict(metadata)}, default=_listed)
    members = {MANIFEST: np.frombuffer(manifest.encode(), np.uint8), **arrays}
    with naming(path):
        check_bytes(sum(np.asarray(array).nbytes for array in members.values()), "The file would unpack to")
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, array in members.items():
            with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def _listed(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be saved as metadata.")


def read_archive(path: FilePath, kind: str | tuple[str, ...]) -> tuple[Arrays, Metadata]:
    """Read what `write_archive` wrote, in this release or an earlier one.

    Args:
        path: The file.
        kind: The kind that it must have, or several to allow.

    Returns:
        The arrays, and the metadata as the present version has it.

    Raises:
        ModelError: If the file is unreadable, damaged, too large, of another kind or of a newer version.
    """
    with naming(path):
        return split_manifest(load_arrays(path), kind)


def load_arrays(path: FilePath) -> Arrays:
    """Every array of a .npz file, whoever wrote it."""
    with opened(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                check_bytes(sum(member.file_size for member in archive.infolist()), "The file unpacks to")
                return {name.removesuffix(".npy"): _load_array(archive, name) for name in archive.namelist()}
        except ModelError:
            raise
        except Exception as error:  # zipfile, its codecs and NumPy's header parser share no narrower base class
            raise ModelError(f"The file is damaged, or is not a .npz archive ({error}).") from error


def _load_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    if not name.endswith(".npy"):
        raise ModelError(f"This zip file holds {name!r}, so it is not a .npz archive of arrays.")
    with archive.open(name) as member:
        try:
            array = np.lib.format.read_array(member, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise ModelError(
                f"{name} holds pickled objects, which are never loaded. Save dense arrays of numbers or strings, "
                "or build an MDP and use write_mdp."
            ) from error
        if member.read(1):  # reaching the end is also what verifies the checksum
            raise ValueError(f"{name} is longer than its header says")
    return array


@contextmanager
def restoring(what: str) -> Iterator[None]:
    """Turn the errors that wrong metadata or arrays cause in the block into a `ModelError` that says so."""
    try:
        yield
    except KeyError as error:
        raise ModelError(f"{what} is damaged: it lacks {error}.") from error
    except (TypeError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise ModelError(f"{what} is damaged: {error}") from error


def split_manifest(arrays: Arrays, kind: str | tuple[str, ...]) -> tuple[Arrays, Metadata]:
    """Check an archive's version and kind, and part its metadata from its arrays."""
    kinds = (kind,) if isinstance(kind, str) else kind
    wanted = " or ".join(kinds)
    if MANIFEST not in arrays:
        raise ModelError(f"This .npz file was not written by stablemix, so it holds no saved {wanted}.")
    with restoring("The file's manifest"):
        manifest = json.loads(arrays[MANIFEST].tobytes())
        version = manifest["version"]
    check_version(version, ARCHIVE_VERSION)
    with restoring("The file's manifest"):
        found, metadata = manifest["kind"], dict(manifest["facts"])
        if version == 1:
            _upgrade_version_1(metadata)
    if found not in kinds:
        raise ModelError(f"The file holds a saved {found}, not a saved {wanted}.")
    return {name: array for name, array in arrays.items() if name != MANIFEST}, metadata


def _upgrade_version_1(metadata: Metadata) -> None:
    """Version 1 kept a model's caveat with the plan and its provenance with the agent.

    It had no recovery limit, no clock and no continuous time.
    """
    if "mdp" in metadata:
        agent, own = metadata.get("extra", {}), metadata["mdp"]
        own |= dict.fromkeys(["period", "unit", "rate", "provenance"]) | {"caveat": metadata.get("caveat", "")}
        if "grid" in agent.get("spaces", {}):
            own["provenance"] = {"origin": "grid", **agent["spaces"]}
        elif agent.get("estimate"):
            own["provenance"] = {"origin": "estimate", **agent["estimate"]}
    if "request" in metadata:
        metadata["request"] |= {"max_recovery_cost": math.inf}


def check_version(version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise ModelError(
            f"The file has format version {version!r}, but this release reads up to {newest}. Upgrade stablemix."
        )


def pack_mdp(mdp: MDP) -> tuple[Arrays, Metadata]:
    """A model as parts of an archive.

    Args:
        mdp: The model, with any provenance.

    Returns:
        Arrays and metadata from which `unpack_mdp` rebuilds it bit for bit. All their keys start with "mdp", so
        others can stand beside them.
    """
    arrays = {
        "mdp_data": mdp.P.data,
        "mdp_indices": mdp.P.indices,
        "mdp_indptr": mdp.P.indptr,
        "mdp_r": mdp.r,
        "mdp_mask": mdp.mask,
        "mdp_initial": mdp.initial,
    }
    labels = {"states": _pack_labels(mdp.states), "actions": _pack_labels(mdp.actions)}
    settings = {name: getattr(mdp, name) for name in SETTINGS}
    return arrays, {"mdp": labels | settings | {"provenance": mdp.provenance()}}


def unpack_mdp(arrays: Arrays, metadata: Metadata) -> MDP:
    """The model that `pack_mdp` packed, validated afresh.

    Args:
        arrays: An archive's arrays. Those of others are ignored.
        metadata: Its metadata.

    Returns:
        An `MDP`, or the subclass that its provenance names.

    Raises:
        ModelError: If a part is missing or damaged.
    """
    with restoring("The saved model"):
        own = metadata["mdp"]
        given: dict[str, Any] = {name: arrays[f"mdp_{name}"] for name in ("r", "mask", "initial")}
        given |= {name: _unpack_labels(own[name]) for name in ("states", "actions")}
        mdp = MDP(_unpack_transitions(arrays), **given, **{name: own[name] for name in SETTINGS})
        return mdp if own["provenance"] is None else MDP.from_provenance(mdp, own["provenance"])


def _unpack_transitions(arrays: Arrays) -> Sparse:
    n_states, n_actions = arrays["mdp_r"].shape
    parts = arrays["mdp_data"], arrays["mdp_indices"], arrays["mdp_indptr"]
    P = sp.csr_array(parts, shape=(n_states * n_actions, n_states))
    # SciPy's compiled code trusts the indices, and its own check skips a matrix that claims to be empty.
    if (np.diff(P.indptr) < 0).any():
        raise ValueError("its rows are out of order.")
    P.check_format(full_check=True)
    return P


def _pack_labels(labels: Labels) -> dict[str, list[int]] | list:
    if isinstance(labels, range):
        return {"range": [labels.start, labels.stop, labels.step]}
    return list(portable_labels(labels))


def _unpack_labels(packed: dict[str, list[int]] | list) -> Labels:
    return range(*packed["range"]) if isinstance(packed, dict) else packed
