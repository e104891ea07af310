"""`read_mdp` and `write_mdp`: choose between the forms of table and an archive."""

import os
from pathlib import Path

from stablemix.arrays import is_pandas
from stablemix.errors import ModelError
from stablemix.files.archive import MANIFEST, Arrays, load_arrays, pack_mdp, split_manifest, unpack_mdp, write_archive
from stablemix.files.disk import FilePath, naming, opened
from stablemix.files.matrices import read_matrix
from stablemix.files.sheet import NoHeader, Table
from stablemix.files.tables import read_table, write_table
from stablemix.mdp import MDP, as_mdp
from stablemix.mdp.labels import listing

MODEL_KIND = "model"
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_MODEL_CHECKERS = (".prism", ".pm", ".nm", ".sm", ".jani", ".drn", ".tra")
_SINGLE_KEYS = ("layout", "reachable_only", "period")
_PLAIN_KEYS = ("P", "r", "mask", "initial", "states", "actions", *_SINGLE_KEYS)


def read_mdp(path: Table, *, period: int | None = None) -> MDP:
    """The model in a table or a .npz file.

    Args:
        path: The path of a CSV file, or a pandas DataFrame, in one of two forms: a row for each transition, with the
            columns state, next_state, probability, and perhaps action and reward or cost; or a square matrix with
            the states as labels on both sides, in percent or not. Or the path of a .npz file from `write_mdp`, or
            from `numpy.savez` with the names of `MDP`'s arguments.
        period: As for `MDP`. By default the one that the file states, if any.

    Returns:
        The model. A matrix, or a table with no action column, gives a model with one action.

    Raises:
        ModelError: If the file cannot be read or the model is not valid. The message names the file and the line.

    Examples:
        >>> mdp = read_mdp("pump.csv")  # doctest: +SKIP
    """
    return _read(path).with_period(period)


def _read(path: Table) -> MDP:
    if is_pandas(path):
        return _from_table(path)
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"read_mdp takes a path or a pandas DataFrame, not a {type(path).__name__}.")
    with naming(path):
        if _suffix(path) in _WORKBOOKS:
            raise ModelError('Workbooks are not read. Save the sheet as "CSV UTF-8".')
        if _suffix(path) in _MODEL_CHECKERS:
            raise ModelError(
                "PRISM, JANI and DRN files are not read. Build the model with stormpy and pass its rows to "
                "MDP.from_pairs, as the example envs/from_storm.py in stablemix's repository does."
            )
        if _suffix(path) != ".npz" and not _is_zip(path):
            return _from_table(path)
        arrays = load_arrays(path)
        return unpack_mdp(*split_manifest(arrays, MODEL_KIND)) if MANIFEST in arrays else _from_plain_arrays(arrays)


def write_mdp(mdp: MDP, path: FilePath) -> None:
    """Write a model atomically, so that `read_mdp` gives the same model back.

    Args:
        mdp: A model, or an environment that states one.
        path: A name that ends in .csv for a table, or in .npz for an archive. Only an archive keeps the counts of an
            estimate or the cells of a grid.

    Raises:
        ModelError: If the name has another ending, or the labels are too long for a table.
        OSError: If the file cannot be written. An older file of that name is then left as it was.
    """
    if _suffix(path) == ".npz":
        write_archive(path, MODEL_KIND, *pack_mdp(as_mdp(mdp)))
    elif _suffix(path) == ".csv":
        write_table(as_mdp(mdp), path)
    else:
        raise ModelError(f"{path}: The name must end in .csv for a table, or in .npz for an archive.")


def _from_table(table: Table) -> MDP:
    try:
        return read_table(table)
    except NoHeader as error:
        lacking = str(error)
    chain = read_matrix(table)
    if chain is None:
        raise ModelError(
            f"{lacking} A square matrix needs its states in its first column, and spelt alike in its header. "
            "Observed steps are for estimate_mdp."
        )
    return chain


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
    if any(array.ndim for name, array in arrays.items() if name in _SINGLE_KEYS):
        raise ModelError(f"{', '.join(_SINGLE_KEYS)} must be single values, not arrays.")
    arguments: dict = {name: array if array.ndim else array.item() for name, array in arrays.items()}
    return MDP(**arguments)
