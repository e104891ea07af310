"""Plans on disk. A file holds the model, each stage's policy and the request; figures are recomputed."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from stablemix.errors import ModelError
from stablemix.evaluation import evaluate
from stablemix.files import FilePath, pack_mdp, read_archive, unpack_mdp, write_archive
from stablemix.files.disk import naming
from stablemix.planning.limit import Limit
from stablemix.planning.plan import Plan
from stablemix.planning.request import Request

FACTS = ("stage", "status", "surrogate_value", "surrogate_gap", "history")
LAWS = ("target", "start")


def save_plan(plan: Plan, path: FilePath, kind: str, extra: dict[str, Any]) -> None:
    """`extra` holds more facts for the caller's own use."""
    arrays, facts = pack_mdp(plan.mdp)
    request = plan.request
    arrays |= {"policies": np.stack([result.policy for result in plan.stages.values()])}
    arrays |= {name: getattr(request, name) for name in LAWS if getattr(request, name) is not None}
    arrays |= {f"limit_{number}": limit.quantity for number, limit in enumerate(request.limits)}
    facts |= {name: getattr(plan, name) for name in FACTS} | {
        "stages": list(plan.stages),
        "request": asdict(replace(request, target=None, start=None, limits=())),
        "limits": [{"at_most": each.at_most, "at_least": each.at_least, "name": each.name} for each in request.limits],
        "extra": extra,
    }
    write_archive(path, kind, arrays, facts)


def load_plan(path: FilePath, kind: str | tuple[str, ...]) -> tuple[Plan, dict[str, Any]]:
    arrays, facts = read_archive(path, kind)
    with naming(path):
        mdp = unpack_mdp(arrays, facts)
        try:
            limits = tuple(Limit(arrays[f"limit_{number}"], **each) for number, each in enumerate(facts["limits"]))
            request = Request(**facts["request"] | {name: arrays.get(name) for name in LAWS} | {"limits": limits})
            stages = {
                name: evaluate(mdp, table) for name, table in zip(facts["stages"], arrays["policies"], strict=True)
            }
            return Plan(mdp, stages, request=request.on(mdp), **{name: facts[name] for name in FACTS}), facts["extra"]
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"The saved plan is damaged ({error!r}).") from error
