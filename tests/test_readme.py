"""What the README claims is what its code prints."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

README = (Path(__file__).parent.parent / "README.md").read_text("utf-8")


def test_the_headline_is_what_the_snippet_prints(capsys):
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})
    plt.close("all")
    printed = capsys.readouterr().out.splitlines()[-1]
    assert printed == re.search(r"# prints (.*)", README)[1]
    assert printed.split(" -> ") == list(re.search(r"mixing time from (\d+) steps\sto (\d+)", README).groups())
