"""Models, policies and results on disk."""

from stablemix.files.archive import pack_mdp, read_archive, unpack_mdp, write_archive
from stablemix.files.disk import FilePath, atomic_path
from stablemix.files.export import write_policy, write_rows
from stablemix.files.models import read_mdp, write_mdp

__all__ = [
    "FilePath",
    "atomic_path",
    "pack_mdp",
    "read_archive",
    "read_mdp",
    "unpack_mdp",
    "write_archive",
    "write_mdp",
    "write_policy",
    "write_rows",
]
