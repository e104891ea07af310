"""What is written reads back the same, is safe to open, and never half replaces a file."""

import collections
import csv
import enum
import os
import random
import re
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stablemix import MDP, ModelError, read_mdp, write_mdp
from stablemix.files import archive, atomic_path, disk, pack_mdp, read_archive, write_archive, write_policy, write_rows

FORMULAS = ["=1+1", "+x", "-x", "@SUM(A1)", "\t=1", " =1", "a;=1;", "a\n=1", 'a;"=1', "a\t@b"]


def random_model(states=range(4), actions=range(3), seed=0, **options):
    rng, shape = np.random.default_rng(seed), (len(states), len(actions))
    mask = rng.random(shape) < 0.6
    mask[np.arange(shape[0]), rng.integers(shape[1], size=shape[0])] = True
    P = rng.dirichlet(np.ones(shape[0]), shape)
    return MDP(P, rng.normal(size=shape), mask=mask, states=states, actions=actions, **options)


def contents(mdp):
    arrays = [array.tolist() for array in (mdp.P.toarray(), mdp.r, mdp.mask, mdp.initial)]
    return arrays, repr(list(mdp.states)), repr(list(mdp.actions)), mdp.reachable_only


def reread(mdp, path):
    write_mdp(mdp, path)
    return read_mdp(path)


def assert_no_formulas(path):
    for separator in ",;\t":
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.reader(file, delimiter=separator):
                assert not any(re.match(r"\s*([=+@]|-\D)", cell) for cell in row), row


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
@pytest.mark.parametrize(
    "mdp",
    [
        random_model(),
        random_model(range(9, 0, -3), [5, 2]),
        random_model(["1", "2"], ["", " a", "#", "state"]),
        random_model([-np.inf, np.nan, -1e-7, None, True, ((1, "a"), ()), "\ud800"], FORMULAS),
        random_model(FORMULAS, initial=np.random.default_rng(0).dirichlet(np.ones(len(FORMULAS)))),
        random_model("abcd").continuing(["d"], initial="a"),
        random_model().replace(mask=[[0, 0, 1], [1, 0, 0]] * 2, P=np.full((4, 3, 4), 0.25), actions="xyz"),
    ],
)
def test_models_read_back_bit_for_bit(tmp_path, mdp, suffix):
    assert contents(reread(mdp, tmp_path / f"model{suffix}")) == contents(mdp)


ATOMS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("01.,;-=#'\" \r\n\0aé")
LABELS = st.one_of(
    [st.lists(label, min_size=1, max_size=4, unique=True) for label in (ATOMS | st.tuples(ATOMS), st.text(max_size=3))]
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(LABELS, LABELS, st.integers(0, 9))
def test_any_labels_survive_a_table_and_start_no_formula(tmp_path_factory, states, actions, seed):
    mdp, path = random_model(states, actions, seed), tmp_path_factory.getbasetemp() / "labels.csv"
    assert contents(reread(mdp, path)) == contents(mdp)
    assert_no_formulas(path)


def test_an_ordinary_model_gives_an_ordinary_table(tmp_path):
    write_mdp(MDP(np.eye(2), [-1, 2], states=["on", "off"]), tmp_path / "model.csv")
    lines = ["state,action,next_state,probability,reward", "on,0,on,1.0,-1.0", "off,0,off,1.0,2.0"]
    assert (tmp_path / "model.csv").read_text().splitlines() == lines


@pytest.mark.parametrize("name", ["model.csv", "model.npz"])
def test_other_labels_become_equal_values_or_text(tmp_path, name):
    Cell, Level = collections.namedtuple("Cell", "x y"), enum.IntEnum("Level", "LOW")
    Move = enum.Enum("Move", "GO")
    mdp = reread(random_model([Cell(np.int64(1), 2), Level.LOW, Move.GO], [2j, "2j"]), tmp_path / name)
    assert (mdp.states, mdp.actions) == (((1, 2), 1, "Move.GO"), ("2j #0", "2j #1"))


@pytest.mark.parametrize(
    "name, label, cause",
    [("model.json", "a", "must end in"), ("m.csv", "a" * 200_000, ".npz")],
    ids=["suffix", "long label"],
)
def test_what_would_not_read_back_is_not_written(tmp_path, name, label, cause):
    with pytest.raises(ModelError, match=cause):
        write_mdp(random_model([label]), tmp_path / name)
    assert not os.listdir(tmp_path)


def test_policies_are_labelled_and_start_no_formula(tmp_path):
    path = tmp_path / "policy.csv"
    write_policy(MDP(np.ones((1, 2, 1)), states=[-3], actions=["=go", (0, 1)]), [[0.25, 0.75]], path)
    assert path.read_text().splitlines() == ['state,\'=go,"(0, 1)"', "-3,0.25,0.75"]
    mdp = random_model(FORMULAS, FORMULAS)
    write_policy(mdp, mdp.mask.argmax(axis=1), path)
    assert_no_formulas(path)
    write_rows(path, ["a", "b", "c"], [[np.float64(-0.1), None, "-x"]])
    assert path.read_text().splitlines()[1] == "-0.1,,'-x"


def test_plain_npz_files_take_the_constructors_arguments(tmp_path):
    path, P = tmp_path / "model.npz", np.random.default_rng(0).dirichlet(np.ones(3), (2, 3))
    arguments = {"P": P, "r": [1, 2, 3], "layout": "ass", "states": ["a", "b", "c"], "initial": "b"}
    np.savez(path, **arguments)
    assert contents(read_mdp(path)) == contents(MDP(**arguments))
    for arrays, cause in (({"P": P}, "layout"), ({"P": P, "R": P}, "holds 'P', 'R'"), ({"P": [None]}, "pickled")):
        np.savez(path, **arrays)
        with pytest.raises(ModelError, match=cause):
            read_mdp(path)


def test_archives_keep_arrays_and_facts_at_the_exact_path(tmp_path):
    path = tmp_path / "saved.plan"
    write_archive(path, "plan", {"file": np.eye(2)}, {"steps": np.inf, "slem": np.float32(0.5)})
    arrays, facts = read_archive(path, ("agent", "plan"))
    assert os.listdir(tmp_path) == ["saved.plan"]
    assert ({name: array.tolist() for name, array in arrays.items()}, facts) == (
        {"file": [[1, 0], [0, 1]]},
        {"steps": np.inf, "slem": 0.5},
    )
    with pytest.raises(ModelError, match=r"saved\.plan: .*saved plan, not a saved agent"):
        read_archive(path, "agent")


def test_foreign_newer_and_oversized_archives_are_refused(tmp_path, monkeypatch):
    def refused(cause):
        with pytest.raises(ModelError, match=cause):
            read_archive(path, "plan")

    path = tmp_path / "saved.npz"
    path.write_text("text")
    refused("not a .npz")
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("policy.pth", "")
    refused("holds 'policy.pth'")
    np.savez(path, x=[1])
    refused("not written by stablemix")
    np.savez(path, stablemix=[1])
    refused("manifest is damaged")
    with monkeypatch.context() as patch:
        patch.setattr(archive, "ARCHIVE_VERSION", archive.ARCHIVE_VERSION + 1)
        write_archive(path, "plan", {"zeros": np.zeros(100_000)}, {})
    refused("Upgrade stablemix")
    monkeypatch.setattr(disk, "MAX_FILE_BYTES", 100_000)
    refused("unpacks to 800,")


def test_a_damaged_archive_never_gives_another_model(tmp_path):
    mdp, path, rng = random_model(), tmp_path / "model.npz", random.Random(0)
    write_mdp(mdp, path)
    intact = path.read_bytes()
    for _ in range(300):
        place = rng.randrange(len(intact))
        path.write_bytes(intact[:place] + rng.choice([b"", rng.randbytes(1) + intact[place + 1 :]]))
        try:
            assert contents(read_mdp(path)) == contents(mdp)
        except ModelError as error:
            assert "model.npz" in str(error)


@pytest.mark.parametrize(
    "changes", [{"mdp_indices": [0, 99]}, {"mdp_indptr": [0, 99, 0]}, {"mdp_r": [1]}, {"mdp_data": [1.0, 2.0]}]
)
def test_inconsistent_arrays_are_refused(tmp_path, changes):
    arrays, facts = pack_mdp(MDP(np.eye(2)))
    write_archive(tmp_path / "model.npz", "model", arrays | changes, facts)
    with pytest.raises(ModelError, match="damaged"):
        read_mdp(tmp_path / "model.npz")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "result.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        assert (temporary.parent, temporary.suffix) == (tmp_path, ".csv")
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), path.read_text()) == (["result.csv"], "old")


@pytest.mark.parametrize("name", ["absent/result.csv", ""])
def test_write_errors_name_the_users_path(tmp_path, name):
    with pytest.raises(OSError) as caught:
        write_rows(tmp_path / name, [], [])
    assert caught.value.filename == str(tmp_path / name)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_writing_keeps_links_and_permissions(tmp_path):
    ordinary, path, link = tmp_path / "ordinary", tmp_path / "result.csv", tmp_path / "link.csv"
    ordinary.touch()
    write_rows(path, ["old"], [])
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    write_rows(link, ["new"], [])
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new\n", 0o600)
