"""Finished jobs on disk, each under a digest of everything that decides its result.

Policies and scores are kept apart, so that a change to stablemix scores a trained policy again but keeps it.
"""

import hashlib
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import scipy

from stablemix.baselines.jobs import Job, Outcome
from stablemix.baselines.learners import LEARNERS, training_software
from stablemix.baselines.methods import Built
from stablemix.errors import ModelError
from stablemix.files import FilePath, pack_mdp, read_archive, write_archive
from stablemix.files.archive import Arrays, Metadata
from stablemix.mdp import MDP

STORE_VERSION = 1
ORIGIN = ("caveat", "provenance")
POLICIES, SCORES = "job's policies", "job's scores"


class Store:
    """The jobs of one model in one folder. With no folder, nothing is kept."""

    def __init__(self, folder: FilePath | None, mdp: MDP) -> None:
        self._folder = None if folder is None else _made(Path(folder).expanduser())
        self._model = digest(_content(mdp))
        self._paths: dict[tuple[str, int | None], Path | None] = {}  # fixed before a job can alter its options

    def load(self, job: Job) -> Outcome:
        """What was done before. A file that is missing or damaged is work to do again."""
        self._paths[job.label, job.seed] = self._policies_path(job)
        built = self._load_policies(job)
        if built is None:
            return Outcome()
        found = _read(self._scores_path(job, built), SCORES)
        return Outcome(built, None if found is None else found[1]["scores"])

    def save(self, job: Job, outcome: Outcome) -> None:
        """A write that fails costs only the means to resume, so it warns and the comparison goes on."""
        built, path = outcome.built, self._paths[job.label, job.seed]
        if built is None:
            return
        try:
            if path and job.so_far.built is None and built.finished:
                cost = {"seconds": built.seconds, "steps": built.steps}
                metadata = {"names": list(built.policies), "budgets": built.budgets} | cost
                write_archive(path, POLICIES, {"policies": np.stack(list(built.policies.values()))}, metadata)
            if outcome.scores and (path := self._scores_path(job, built)):
                write_archive(path, SCORES, {}, {"scores": outcome.scores})
        except OSError as error:
            message = f"Finished jobs cannot be kept in {self._folder}: {error.strerror}. A later call repeats them."
            warnings.warn(message, stacklevel=4)

    def _load_policies(self, job: Job) -> Built | None:
        if isinstance(job.method.source, Built):
            return job.method.source
        found = _read(self._paths[job.label, job.seed], POLICIES)
        if found is None:
            return None
        arrays, metadata = found
        policies = dict(zip(metadata["names"], arrays["policies"], strict=True))
        return Built(policies, metadata["seconds"], metadata["steps"], metadata.get("budgets", {}))

    def _policies_path(self, job: Job) -> Path | None:
        method = job.method
        if method.name is None and method.version is None:
            return None
        identity = method.name or (job.label, getattr(method.source, "__qualname__", None), method.version)
        software = training_software() if method.name in LEARNERS else _own_software()
        effort = (job.timesteps, job.seed) if method.is_seeded else None
        return self._path("policies", identity, sorted(method.options.items()), effort, software)

    def _scores_path(self, job: Job, built: Built) -> Path | None:
        return self._path("scores", built.policies, job.rollouts, job.seed, _own_software())

    def _path(self, kind: str, *parts: object) -> Path | None:
        try:
            return self._folder and self._folder / f"{kind}-{digest((STORE_VERSION, self._model, *parts))}.npz"
        except TypeError:  # an option such as a function, whose change could not be noticed
            return None


def _content(mdp: MDP) -> tuple[object, object]:
    """What results depend on. Where a model came from is left out, and so is whatever it does not set."""
    arrays, metadata = pack_mdp(mdp)
    own = metadata["mdp"].items()
    return arrays, {"mdp": {name: value for name, value in own if value is not None and name not in ORIGIN}}


def _made(folder: Path) -> Path:
    try:
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ModelError(f"Finished jobs cannot be kept in {folder}: {error.strerror}. Name another cache.") from error
    return folder


def _read(path: Path | None, kind: str) -> tuple[Arrays, Metadata] | None:
    try:
        return None if path is None else read_archive(path, kind)
    except ModelError:
        return None


@cache
def _own_software() -> str:
    """The text of the code, since an edited clone keeps its version number."""
    package = Path(__file__).parents[1]
    files = sorted(path for path in package.rglob("*.py") if path.parent.name not in ("cli", "plots"))
    return digest(([path.read_bytes() for path in files], np.__version__, scipy.__version__))


def digest(value: object) -> str:
    """A name for plain data and arrays, by content. Anything else is a `TypeError`.

    >>> digest({"a": [1, 2]}) == digest({"a": [1, 2]}), digest({1: 0.5}) == digest({"1": 0.5})
    (True, False)
    """
    summary = hashlib.sha256()
    for piece in _pieces(value):
        summary.update(b"%d:" % len(piece) + piece)
    return summary.hexdigest()[:32]


def _pieces(value: object) -> Iterator[bytes]:
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield from (f"{value.dtype.str}{value.shape}".encode(), value.tobytes())
    elif isinstance(value, list | tuple | Mapping):
        yield f"{type(value).__name__} of {len(value)}".encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _pieces(item)
    elif value is None or type(value) in (bool, int, float, str, bytes):
        yield repr(value).encode()
    else:
        raise TypeError(f"A {type(value).__name__} has no digest.")
