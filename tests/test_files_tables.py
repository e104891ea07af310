"""Transition tables as people save them."""

import random

import numpy as np
import pytest

from stablemix import ModelError, read_mdp
from stablemix.files import disk, sheet

HEADER = "state,action,next_state,probability,reward\n"
BODY = "0,0,0,0.25,4\n0,0,1,0.75,-1.5\n0,1,1,1,1200.5\n1,0,0,1,0\n"
TABLE = HEADER + BODY
EUROPEAN = TABLE.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "model.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_mdp(path)

    return read_text


def each_row(change):
    return "".join(",".join(change(line.split(","))) + "\n" for line in TABLE.splitlines())


SPELLINGS = {
    "plain": TABLE,
    "craam2": '"idstatefrom","idaction","idstateto","probability","reward"\n' + BODY,
    "worded": "From State,ACTION,Next-State,Prob.,Reward (EUR)\n" + BODY,
    "symbols": "s,a,s',p,r\n" + BODY,
    "savetxt": "# "
    + HEADER
    + "".join(",".join(f"{float(x):.18e}" for x in row.split(",")) + "\n" for row in BODY.split()),
    "reversed columns": each_row(reversed),
    "reversed rows": HEADER + "\n".join(reversed(BODY.split())),
    "other columns": each_row(lambda cells: ["", *cells, "remark", ""]),
    "quoted and spaced": each_row(lambda cells: [f' "{cell} "' for cell in cells]),
    "tabs": TABLE.replace(",", "\t"),
    "semicolons": TABLE.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": each_row(lambda cells: [f'"{cell}"'.replace(".", ",") for cell in cells]),
    "thousands": EUROPEAN.replace("1200,5", "1.200,5"),
    "typeset": TABLE.replace("0.25", "1/4").replace("0.75", "75 %").replace("-1.5", "−$1.5"),
    "bom and crlf": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "cr": TABLE.replace("\n", "\r"),
    "title and gaps": "sep=;\nA model; of state, action\n;;;;\n" + EUROPEAN.replace("\n", "\n\n;;;;\n \n# a remark\n"),
    "repeated header": TABLE.replace("1,0,0,1,0\n", HEADER + "1,0,0,1,0\n"),
    "repeated rows": TABLE.replace("0,0,0,0.25,4\n", "0,0,0,0.125,2\n0,0,0,0.125,6\n"),
    "float ids": TABLE.replace("1,0,0,1,0", "1.0,0.0,0.0,1,0"),
    "costs": "state,action,next_state,probability,cost\n0,0,0,.25,-4\n0,0,1,.75,1.5\n0,1,1,1,-1200.5\n1,0,0,1,0",
    "barred": TABLE + "1,1,1,0,-inf\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_model(read, spelling):
    mdp = read(SPELLINGS[spelling])
    assert (mdp.states, mdp.actions) == (range(2), range(2))
    assert mdp.P.toarray().tolist() == [[0.25, 0.75], [0, 1], [1, 0], [0, 0]]
    assert mdp.r.tolist() == [[0.25 * 4 - 0.75 * 1.5, 1200.5], [0, 0]]
    assert mdp.mask.tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize(
    "cells, labels",
    [
        (["2", "1", "3"], [1, 2, 3]),
        (["100000000000000000000", "-4", "9"], [-4, 9, 10**20]),
        (["worn", "new", "#1"], ["worn", "new", "#1"]),
        (["1", "01", "001"], ["1", "01", "001"]),
        (["1.1", "1.10", "1"], ["1.1", "1.10", "1"]),
        (["NA", "None", "été"], ["NA", "None", "été"]),
    ],
)
def test_ids_and_names_become_labels(read, cells, labels):
    mdp = read(HEADER + "".join(f"{cell},go,{cells[0]},1,{n}\n" for n, cell in enumerate(cells)))
    assert list(mdp.states) == labels
    assert mdp.r.ravel().tolist() == [cells.index(str(label)) for label in labels]


def test_both_encodings_of_an_accent_are_one_name(read):
    assert read(HEADER + "us\u00e9,go,use\u0301,1,0\n").states == ("usé",)


def test_a_table_without_rewards_and_with_rounded_rows(read):
    mdp = read("s,a,next,p\n" + "".join(f"{s},0,{t},0.333\n" for s in range(3) for t in range(3)))
    assert not mdp.r.any()
    assert mdp.P.data == pytest.approx(np.full(9, 1 / 3))


@pytest.mark.parametrize(
    "text, reward",
    [
        (TABLE.replace("1200.5", "1.125"), 1.125),
        (EUROPEAN.replace("1200,5", "1,125"), 1.125),
        (EUROPEAN.replace("1200,5", "1.125").replace("-1,5", "-1.000,5"), 1125),
        (TABLE.replace("1200.5", '"1,001"').replace("-1.5", '"2,000,000"'), 1001),
    ],
)
def test_other_cells_settle_the_decimal_mark(read, monkeypatch, text, reward):
    assert read(text).r[0, 1] == reward
    monkeypatch.setattr(sheet, "_BATCH", 1)
    assert read(text).r[0, 1] == reward


FAULTS = {
    "The file is empty": "\n \n",
    "no rows below the header": HEADER,
    "no header in lines 1 to 4": BODY,
    "Line 2: the header .* lacks probability": "Title\n" + TABLE.replace("probability", "chance"),
    "Line 1: the columns 'state' and 'from'": each_row(lambda cells: [*cells, cells[0].replace("state", "from")]),
    "Line 1: there is both a reward and a cost": each_row(lambda cells: [*cells, cells[4].replace("reward", "cost")]),
    "Line 1: no column is called reward.*'rewrd'": TABLE.replace("reward", "rewrd"),
    "Line 1: the column 'done' ends episodes": each_row(lambda cells: [*cells, "done"]),
    "Line 2: the probability 'high' is not a number": TABLE.replace("0.25", "high"),
    "Line 2: the probability '1/0' is not a number": TABLE.replace("0.25", "1/0"),
    "Line 2: the probability is nan": TABLE.replace("0.25", "nan"),
    "Line 2: the probability is 25": TABLE.replace("0.25", "25"),
    "Line 6: the probability is -0.5": TABLE + "1,0,1,-0.5,0\n1,0,1,0.5,0\n",
    "Line 3: the reward is inf": TABLE.replace("-1.5", "inf"),
    "Line 3: the reward is missing": TABLE.replace(",-1.5", ""),
    "Line 3: the state is missing": TABLE.replace("0,0,1,0.75", ",0,1,0.75"),
    "Line 2 has 6 cells.*decimal commas": TABLE.replace("0.25", "0,25"),
    "Line 4: the reward '1.200' is ambiguous": EUROPEAN.replace("1200,5", "1.200"),
    "Line 4: the reward '1,200' is ambiguous": TABLE.replace("1200.5", '"1,200"'),
    "Line 2: the reward '1,200' is ambiguous": "s;a;next;p;r\n0;0;0;1;1,200\n",
    "Line 5: state 1 has no available action": TABLE.replace("1,0,0,1,0", "1,0,0,1,-inf"),
    "Line 6: the next state 2 has no rows": TABLE + "1,1,2,1,0\n",
    "Line 2: the next state 'Worn' .* Is it 'worn'": HEADER + "worn,go,Worn,1,0\n",
    r"State 0, action 0 \(lines 2, 3\): the probabilities sum to 1.5": TABLE.replace("0.25", "0.75"),
    r"State 1, action 1 \(line 6\): the probabilities sum to 0": TABLE + "1,1,1,0,0\n",
    "Line 3 is not valid CSV": TABLE.replace("-1.5", '"-1.5'),
    "Line 5: the reward 'x'": HEADER + '\n"two\nlines",0,0,1,0\n0,0,0,1,x\n',
    "Line 6 is not UTF-8": (TABLE + "é,0,0,1,0\n").encode("cp1252"),
    "Line 1 is not UTF-8": TABLE.encode("utf-16"),
    "Line 1 has more than": "x" * (sheet.LONGEST_LINE + 1),
    "format version 3": "# stablemix version: 3\n" + TABLE,
    "Line 1: the note .* is not understood": "# stablemix reachable_only: 1\n" + TABLE,
    "Line 3: 'low' is not a label in JSON": "# stablemix json_states: true\n" + HEADER + "low,0,low,1,0\n",
    "initial_probability of state 0 .* in another row": "s,a,next,p,initial_probability\n0,0,0,1,1\n0,1,0,1,0\n",
    "state-action pairs; the limit is": HEADER + "".join(f"{n},{n},0,1,0\n" for n in range(10_001)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_faults_name_the_file_the_line_and_the_cause(read, cause):
    with pytest.raises(ModelError, match=f"model.csv: .*{cause}"):
        read(FAULTS[cause])


@pytest.mark.parametrize("module, limit", [(disk, "MAX_FILE_BYTES"), (sheet, "MAX_TRANSITIONS")])
def test_oversized_tables_are_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(ModelError, match="limit"):
        read(TABLE)


@pytest.mark.parametrize("name, cause", [("absent.csv", "cannot be read"), ("", "folder"), ("a.xlsx", "Workbooks")])
def test_what_is_no_table_is_refused(tmp_path, name, cause):
    with pytest.raises(ModelError, match=cause):
        read_mdp(tmp_path / name)


NOTED = (
    '# stablemix json_states: true\n"# stablemix json_actions: [0, null]"\ns,a,next,p,r,initial_probability\n'
    '[1],0,"""x""",1,2,1\n"""x""",null,[1],1,2,0\n'
)
SPLINTERS = [
    *"\n\r\t\0 ,;|\"'.#-+/%()[]{}e019$é²٣\u2028",
    *["nan", "inf", "-inf", "1e308", "1e-320", "1e999", "9" * 5000, "[" * 2000, "1,000", "1.000", "cost", HEADER],
]


def mutated(rng):
    data = bytearray(rng.choice([*SPELLINGS.values(), NOTED, NOTED]).encode())
    for _ in range(rng.choice([1, 1, 2, 5])):
        start, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        pieces = [b"", rng.randbytes(1), data[other : other + 20], *[rng.choice(SPLINTERS).encode()] * 4]
        data[start : start + rng.choice([0, 1, 1, 4, 20])] = rng.choice(pieces)
    return bytes(data)


def test_fuzzed_tables_give_a_valid_model_or_a_model_error(read):
    rng, models = random.Random(0), 0
    for _ in range(2000):
        try:
            mdp = read(mutated(rng))
        except ModelError:
            continue
        models += 1
        assert mdp.P.sum(axis=1) == pytest.approx(mdp.mask.ravel() * 1.0)
        assert np.isfinite(mdp.r).all()
    assert models > 100
