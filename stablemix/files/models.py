"""`read_mdp` and `write_mdp`: choose between a transition table and an archive."""

from pathlib import Path

from stablemix.errors import ModelError
from stablemix.files.archive import MANIFEST, Arrays, load_arrays, pack_mdp, split_manifest, unpack_mdp, write_archive
from stablemix.files.disk import FilePath, naming, opened
from stablemix.files.tables import read_table, write_table
from stablemix.mdp import MDP, as_mdp
from stablemix.mdp.labels import listing

MODEL_KIND = "model"
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_PLAIN_KEYS = ("P", "r", "mask", "initial", "states", "actions", "layout", "reachable_only")


def read_mdp(path: FilePath) -> MDP:
    """The model in a transition table or a .npz file. Any fault is a `ModelError` that names the file.

    A table has the columns state, action, next_state, probability, and reward or cost. A .npz file comes
    from `write_mdp`, or from `numpy.savez` with the names of `MDP`'s arguments.
    """
    with naming(path):
        if _suffix(path) in _WORKBOOKS:
            raise ModelError('Workbooks are not read. Save the sheet as "CSV UTF-8".')
        if _suffix(path) != ".npz" and not _is_zip(path):
            return read_table(path)
        arrays = load_arrays(path)
        return unpack_mdp(*split_manifest(arrays, MODEL_KIND)) if MANIFEST in arrays else _from_plain_arrays(arrays)


def write_mdp(mdp: MDP, path: FilePath) -> None:
    """Write a model, atomically, as a .csv table or a .npz archive. `read_mdp` gives the same model back."""
    if _suffix(path) == ".npz":
        write_archive(path, MODEL_KIND, *pack_mdp(as_mdp(mdp)))
    elif _suffix(path) == ".csv":
        write_table(as_mdp(mdp), path)
    else:
        raise ModelError(f"{path}: The name must end in .csv for a table, or in .npz for an archive.")


def _suffix(path: FilePath) -> str:
    return Path(path).suffix.lower()


def _is_zip(path: FilePath) -> bool:
    with opened(path) as file:
        return file.read(4) == b"PK\x03\x04"


def _from_plain_arrays(arrays: Arrays) -> MDP:
    unknown = [name for name in arrays if name not in _PLAIN_KEYS]
    if unknown or "P" not in arrays:
        raise ModelError(
            f"A model needs an array P, may have {', '.join(_PLAIN_KEYS[1:])}, and has no others. "
            f"This file holds {listing(list(arrays), most=12) or 'none'}."
        )
    if any(array.ndim for name, array in arrays.items() if name in ("layout", "reachable_only")):
        raise ModelError("layout and reachable_only must be single values, not arrays.")
    arguments: dict = {name: array if array.ndim else array.item() for name, array in arrays.items()}
    return MDP(**arguments)
