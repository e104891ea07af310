"""Plot a plan beside the optimum: the policy, the spectrum, and the response to a shock."""

import math
import textwrap
from typing import Any

import numpy as np

from stablemix.chains.spectrum import eigenvalues
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_slem, format_steps
from stablemix.parameters import whole
from stablemix.planning import Plan
from stablemix.plots.canvas import get_axes, get_panels, plain_text

MOST_COLUMNS = 120
MOST_DEFAULT_STEPS = 2000


def _compared(plan: Plan) -> list[tuple[str, Evaluation, str]]:
    """(name, policy, colour) of what to draw."""
    optimum = ("optimum", plan.optimum, "tab:red")
    return [optimum] if len(plan.stages) == 1 else [optimum, ("plan", plan, "tab:blue")]


def plot_policy(plan: Plan, ax: Any = None) -> Any:
    """Each action's probability by state, with a dot on π*'s choice. A large model shows its busiest states."""
    ax, mdp = get_axes(ax, (9, 3.5)), plan.mdp
    shown = np.sort(mdp.analysed[np.argsort(-plan.stationary[mdp.analysed], kind="stable")[:MOST_COLUMNS]])
    table = np.ma.masked_where(~mdp.mask[shown], plan.policy[shown]).T
    fitting = max(5, int(ax.bbox.width / ax.figure.dpi * 5))  # labels across the axes
    ax.set_facecolor("lightgrey")
    image = ax.imshow(table, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="probability")
    ax.plot(plan.optimum.policy[shown].argmax(axis=1), ".", color="tab:red", markersize=4)
    for axis, labels, most in (
        (ax.xaxis, [mdp.states[s] for s in shown], fitting),
        (ax.yaxis, mdp.actions, 20),
    ):
        ticks = range(0, len(labels), math.ceil(len(labels) / most))
        axis.set_ticks(ticks, [plain_text(str(labels[k])[:24]) for k in ticks], fontsize="x-small")
    ax.tick_params(axis="x", labelrotation=90)
    which = "state" if len(shown) == len(mdp.analysed) else f"state (the {len(shown)} busiest)"
    ax.set(xlabel=which, ylabel="action", title="The policy; red dots mark the optimum's action")
    return ax


def plot_spectrum(plan: Plan, ax: Any = None) -> Any:
    """The eigenvalues, and a circle at each SLEM. A large model shows only the slowest mode."""
    ax, circle = get_axes(ax, (5, 5.5)), np.exp(1j * np.linspace(0, 2 * np.pi, 300))
    whole_spectrum = plan.chain.n <= 1500
    title = "Eigenvalues" if whole_spectrum else "The slowest eigenvalues"
    ax.plot(circle.real, circle.imag, color="grey", linewidth=0.6)
    for name, result, colour in _compared(plan):
        slowest = result.chain.mode.eigenvalue
        values = eigenvalues(result.chain.matrix) if whole_spectrum else np.array([1, slowest, np.conj(slowest)])
        label = f"{name}, SLEM {format_slem(result.slem, result.slem_error)}"
        ax.plot(values.real, values.imag, "o", color=colour, markersize=3.5, alpha=0.7, label=label)
        ax.plot(result.slem * circle.real, result.slem * circle.imag, "--", color=colour, linewidth=0.8)
    ax.set(aspect="equal", xlabel="real part", ylabel="imaginary part", title=title, ylim=(-1.5, 1.1))
    ax.legend(fontsize="small", loc="lower center", frameon=False)
    return ax


def plot_response(
    plan: Plan, start: Any = None, quantity: Any = None, ax: Any = None, steps: int | None = None, label: str = ""
) -> Any:
    """A fleet's mean over time after all of it is put in `start`: by default the request's, or π*'s worst."""
    ax, mdp = get_axes(ax), plan.mdp
    start = plan.request.start if start is None else start
    law = mdp.law({plan.optimum.worst_start(): 1} if start is None else start)
    times = {name: result.mixing_time(plan.request.epsilon, law) for name, result, _ in _compared(plan)}
    longest = max((time for time in times.values() if time < math.inf), default=math.inf)
    steps = int(np.clip(1.2 * longest, 20, MOST_DEFAULT_STEPS)) if steps is None else whole("steps", steps, 1)
    for name, result, colour in _compared(plan):
        legend = f"{name}: gain {result.gain:.4g}, recovery time {format_steps(times[name])}"
        ax.plot(result.response(steps, law, quantity), color=colour, linewidth=1.5, label=legend)
        ax.axhline(result.response(0, result.limit(law), quantity)[0], color=colour, linestyle=":", linewidth=0.8)
    origin = mdp.name_state(law.argmax()) if law.max() == 1 else "the given law"
    ax.set_title(plain_text(textwrap.shorten(f"A fleet's response to starting from {origin}", 80)))
    ax.set(xlabel="step", ylabel=plain_text(label or f"mean {'reward' if quantity is None else 'quantity'}"))
    ax.set_xlim(0, steps)
    ax.margins(y=0.2)
    ax.legend(fontsize="small")
    return ax


def plot_overview(plan: Plan) -> Any:
    """All three in one figure."""
    panels = get_panels("RRS;PPP", (12, 8))
    plot_spectrum(plan, panels["S"])
    plot_policy(plan, panels["P"])
    return plot_response(plan, ax=panels["R"])
