"""The tutorials run, show what their code prints and draws, and bear out what their prose says.

After a change to a printout, `python scripts/render_tutorials.py` brings the pages up to date.
"""

import contextlib
import importlib.util
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

script = runpy.run_path(str(Path(__file__).parents[1] / "scripts/render_tutorials.py"))
HAS_SB3 = importlib.util.find_spec("stable_baselines3") is not None


def opening_words(printout):
    """The first line without its numbers. Digits, and the rows that they select, depend on the machine's rounding."""
    return re.sub(r"-?\d[\d.,]*(e[-+]\d+)?", "#", printout.partition("\n")[0]).split()


def follow(name, folder):
    """Run a tutorial, up to where it needs a missing Stable-Baselines3, and return its variables."""
    page, names = script["TUTORIALS"] / name, {"__name__": "__main__"}
    with contextlib.chdir(folder):
        for step in script["STEP"].finditer(page.read_text("utf-8")):
            if "to_sb3" in step["code"] and not HAS_SB3:
                break
            printed, figure = script["run"](step["code"], names)
            assert opening_words(printed) == opening_words(step["printed"] or ""), step["code"]
            assert (figure is None) == (step["image"] is None), step["code"]
    return names


def test_the_engineers_tutorial(tmp_path):
    engineer = follow("engineer.md", tmp_path)
    check_the_pumps_settle_about_ten_times_as_soon(engineer)
    check_only_the_schedule_keeps_the_feeders_limit(engineer)


def test_the_researchers_tutorial(tmp_path):
    researcher = follow("researcher.md", tmp_path)
    check_refinement_finds_what_the_posters_program_misses(researcher)
    check_the_criterion_matters(researcher)
    check_the_criterions_derivatives_match_finite_differences(researcher)
    if not HAS_SB3:
        pytest.skip("All but the last section passed, and that needs Stable-Baselines3.")
    check_ppo_mixes_sooner_when_it_samples(researcher)


def check_the_pumps_settle_about_ten_times_as_soon(engineer):
    cheapest, plan, simple = (engineer[name] for name in ("cheapest", "plan", "simple"))
    assert cheapest.mixing_time() > 2 * 96  # two days of quarter hours
    assert 8 < cheapest.mixing_time() / plan.mixing_time() < 13
    assert plan.binding == ["max_gain_loss"] and plan.recovery_cost() < 0.5
    assert simple.gain_loss <= simple.budget and simple.mixing_time() < 1.2 * plan.mixing_time()


def check_only_the_schedule_keeps_the_feeders_limit(engineer):
    alone = engineer["simple"].response(40, engineer["blackout"], lambda state, action: action == "on")
    assert alone.max() > 0.8
    assert 0.48 < max(engineer["loads"]) < 0.5


def check_refinement_finds_what_the_posters_program_misses(researcher):
    poster, refined = researcher["poster"], researcher["refined"]
    assert poster.sigma_inequality.holds and poster.gain_loss <= poster.gain_bounds.poster
    assert poster.distance < 0.01 and poster.mixing_time() > 0.9 * poster.optimum.mixing_time()
    assert "delta" in refined.binding and refined.slem < 0.8


def check_the_criterion_matters(researcher):
    by_slem, by_mean = researcher["by_slem"], researcher["curve"][2]
    assert by_slem.gain == pytest.approx(by_mean.gain, rel=1e-3)
    assert by_slem.slem < by_mean.slem and by_slem.mixing_time() > by_mean.mixing_time()

    custom, default = researcher["custom"], researcher["agent"].plan
    assert custom.figure() < custom.figure(default) and custom.mixing_time() > default.mixing_time()


def check_the_criterions_derivatives_match_finite_differences(researcher):
    power_swing, n, rng = researcher["power_swing"], len(researcher["shock"]), np.random.default_rng(0)
    chain, law = rng.dirichlet(np.ones(n), n), rng.dirichlet(np.ones(n))
    chain_step, law_step = 1e-7 * rng.normal(size=(n, n)), 1e-7 * rng.normal(size=n)
    _, d_chain, d_law = power_swing(chain, law)
    ahead, behind = (power_swing(chain + sign * chain_step, law + sign * law_step)[0] for sign in (1, -1))
    assert (ahead - behind) / 2 == pytest.approx(np.vdot(d_chain, chain_step) + d_law @ law_step, rel=1e-5)


def check_ppo_mixes_sooner_when_it_samples(researcher):
    comparison = researcher["comparison"]
    assert not comparison.failures

    def typical(method, policy=""):
        rows = [row for row in comparison.rows if row["method"] == method and row["policy"] == policy]
        return np.median([row["mixing_time"] for row in rows])

    assert typical("ppo", "sampled") < min(typical("ppo", "greedy"), typical("optimal"))
