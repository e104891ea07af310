"""A model that remembers its environment: what the spaces hold, and where episodes end."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.envs.spaces import Spaces
from stablemix.errors import ModelError
from stablemix.mdp import MDP, as_mdp
from stablemix.parameters import number
from stablemix.planning import optimal_plan


class Translation(Protocol):
    """Between an environment's observations and actions, and a policy's rows and columns."""

    def rows_of(self, observations: Any) -> Ints: ...

    def actions_of(self, columns: Ints) -> object: ...

    def as_label(self, given: object) -> object: ...


@dataclass(frozen=True, eq=False)
class Endings:
    """The pairs s*A + a that may end an episode, each with its `chance`.

    `ordinary_reward` is the most that a last step pays, if that is just what the best other step pays. `end_reward`
    is what the model adds to the environment's own reward for an ending.
    """

    pairs: Ints
    chance: Floats
    ordinary_reward: float | None
    end_reward: float = 0.0

    @classmethod
    def of(cls, chance_by_pair: Floats, best_last_reward: float, best_other_reward: float) -> "Endings | None":
        pairs = np.flatnonzero(chance_by_pair)
        ordinary = float(best_last_reward) if best_last_reward == best_other_reward else None
        return cls(pairs, chance_by_pair[pairs], ordinary) if len(pairs) else None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None, n_pairs: int) -> "Endings | None":
        if stored is None:
            return None
        pairs, chance = np.array(stored["pairs"], dtype=int), np.array(stored["chance"], dtype=float)
        if pairs.shape != chance.shape or ((pairs < 0) | (pairs >= n_pairs)).any():
            raise ValueError("its ends of episodes are not valid")
        ordinary = stored["ordinary_reward"]
        return cls(pairs, chance, None if ordinary is None else float(ordinary), float(stored["end_reward"]))


class EnvModel(MDP, origin="environment"):
    """The `MDP` of an environment, so that an agent built on it acts as one built on the environment.

    Attributes:
        spaces: What each row and column of a policy stands for.
        endings: Where episodes end, or None if they never do.
    """

    spaces: Translation
    endings: Endings | None

    def __init__(self, mdp: MDP, spaces: Spaces, endings: Endings | None = None) -> None:
        if mdp.mask.shape != spaces.shape:
            raise ValueError(f"{mdp!r} does not fit its spaces")
        vars(self).update(mdp.__getstate__(), spaces=spaces, endings=endings)

    def provenance(self) -> dict[str, Any]:
        assert isinstance(self.spaces, Spaces)
        return {
            "origin": "environment",
            "spaces": asdict(self.spaces),
            "endings": self.endings and asdict(self.endings),
        }

    @classmethod
    def from_provenance(cls, mdp: MDP, provenance: Mapping[str, Any]) -> "EnvModel":
        return cls(mdp, Spaces.from_json(provenance["spaces"]), Endings.from_json(provenance["endings"], mdp.r.size))

    def replace(self, **changes: Any) -> MDP:
        """A changed copy. It keeps the spaces if its shape is the same, and the endings if its transitions are."""
        changed = super().replace(**changes)
        if changed.mask.shape != self.mask.shape:
            return changed
        endings = None if "P" in changes else self.endings
        if endings is not None and "r" in changes:
            endings = replace(endings, ordinary_reward=None)
        return self.around(changed, endings)

    def around(self, mdp: MDP, endings: Endings | None) -> "EnvModel":
        """Another model of the same environment."""
        assert isinstance(self.spaces, Spaces)
        return EnvModel(mdp, self.spaces, endings)

    def law(self, given: object, name: str = "start") -> Floats:
        return super().law(self.spaces.as_label(given), name)

    @property
    def end_reward(self) -> float:
        return 0.0 if self.endings is None else self.endings.end_reward


def with_end_reward(mdp: MDP, end_reward: float | None) -> MDP:
    """The model in which each step that ends an episode pays `end_reward` more."""
    if end_reward is None:
        return mdp
    bonus, r = number("end_reward", end_reward), mdp.r.copy()
    if not isinstance(mdp, EnvModel) or mdp.endings is None:
        raise ModelError(f"end_reward is paid when an episode ends, but {mdp!r} states no such step. Leave it out.")
    r.flat[mdp.endings.pairs] += bonus * mdp.endings.chance
    endings = replace(mdp.endings, ordinary_reward=None, end_reward=mdp.endings.end_reward + bonus)
    return mdp.around(mdp.replace(r=r), endings)


def check_ends_matter(mdp: MDP, ordinary_reward: float | None, advice: str = "") -> None:
    """Refuse a task whose last step pays `ordinary_reward`, as others do, if the optimum earns just that."""
    if ordinary_reward is not None and np.isclose(optimal_plan(mdp).gain, ordinary_reward, rtol=1e-9, atol=1e-12):
        raise ModelError(
            f"The step that ends an episode pays {ordinary_reward:g}, as other steps do, so the reward per step is the "
            "same however long an episode takes, and a plan would ignore the task. Say what an ending is worth with "
            f"end_reward=: a prize such as 100 for reaching a goal, or a penalty such as -100 for a failure.{advice}"
        )


def model_to_plan(model: object, end_reward: float | None = None) -> MDP:
    """The `MDP` that an agent should plan on.

    Args:
        model: An `MDP`, or an environment with a known model.
        end_reward: Added to the reward of each step that ends an episode.

    Returns:
        The model, with that reward.

    Raises:
        ModelError: If reward per step cannot see the end of an episode, as in CliffWalking or CartPole, and no
            `end_reward` is given. Or if one is given, but no episode ends.
    """
    mdp = with_end_reward(as_mdp(model), end_reward)
    if isinstance(mdp, EnvModel) and mdp.endings is not None:
        check_ends_matter(mdp, mdp.endings.ordinary_reward)
    return mdp
