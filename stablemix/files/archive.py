"""The archive: a versioned .npz file of named arrays and JSON facts, free of pickles."""

import json
import zipfile
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stablemix.errors import ModelError
from stablemix.files.disk import FilePath, atomic_path, check_bytes, naming, opened
from stablemix.files.migrations import from_version_1

Arrays: TypeAlias = dict[str, NDArray[Any]]
Facts: TypeAlias = dict[str, Any]

ARCHIVE_VERSION = 2
MANIFEST = "stablemix"  # the array whose bytes are the JSON text {"version", "kind", "facts"}


def write_archive(path: FilePath, kind: str, arrays: Mapping[str, NDArray[Any]], facts: Mapping[str, Any]) -> None:
    """Write atomically to exactly `path`. Facts are anything that JSON holds, infinities and NumPy values."""
    if MANIFEST in arrays:
        raise ValueError(f"The array name {MANIFEST!r} is reserved.")
    manifest = json.dumps({"version": ARCHIVE_VERSION, "kind": kind, "facts": dict(facts)}, default=_listed)
    members = {MANIFEST: np.frombuffer(manifest.encode(), np.uint8), **arrays}
    with naming(path):
        check_bytes(sum(np.asarray(array).nbytes for array in members.values()), "The file would unpack to")
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, array in members.items():
            with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def _listed(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be saved as a fact.")


def read_archive(path: FilePath, kind: str | tuple[str, ...]) -> tuple[Arrays, Facts]:
    """The arrays and facts of an archive of this kind, or of one of these kinds."""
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


def _load_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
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


def split_manifest(arrays: Arrays, kind: str | tuple[str, ...]) -> tuple[Arrays, Facts]:
    """Check an archive's version and kind, and part its facts from its arrays."""
    kinds = (kind,) if isinstance(kind, str) else kind
    wanted = " or ".join(kinds)
    if MANIFEST not in arrays:
        raise ModelError(f"This .npz file was not written by stablemix, so it holds no saved {wanted}.")
    try:
        manifest = json.loads(arrays[MANIFEST].tobytes())
        check_version(manifest["version"], ARCHIVE_VERSION)
        found, facts = manifest["kind"], dict(manifest["facts"])
        if manifest["version"] == 1:
            facts = from_version_1(facts)
    except ModelError:
        raise
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ModelError(f"The file's manifest is damaged ({error!r}).") from error
    if found not in kinds:
        raise ModelError(f"The file holds a saved {found}, not a saved {wanted}.")
    return {name: array for name, array in arrays.items() if name != MANIFEST}, facts


def check_version(version: Any, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise ModelError(
            f"The file has format version {version!r}, but this release reads up to {newest}. Upgrade stablemix."
        )
