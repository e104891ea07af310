"""Plans on disk. A file holds the model, each stage's policy and the request; every value is recomputed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from stablemix.criteria import Custom
from stablemix.evaluation import Evaluation
from stablemix.files import FilePath, pack_mdp, read_archive, unpack_mdp, write_archive
from stablemix.files.archive import restoring
from stablemix.files.disk import naming
from stablemix.planning.limit import Limit
from stablemix.planning.options import Request
from stablemix.planning.record import PlanRecord, Trace

LAWS = ("target", "start")
P = TypeVar("P", bound=PlanRecord)


def save_plan(plan: PlanRecord, path: FilePath, kind: str, extra: Mapping[str, object]) -> None:
    """`extra` holds more metadata for the caller's own use."""
    arrays, metadata = pack_mdp(plan.mdp)
    options, limits = dict(plan.request), plan.request.steady.limits
    arrays |= {"policies": np.stack([result.policy for result in plan.stages.values()])}
    arrays |= {name: options[name] for name in LAWS if options[name] is not None}
    arrays |= {f"limit_{number}": limit.table for number, limit in enumerate(limits)}
    metadata |= plan.trace._asdict() | {
        "stage": plan.stage,
        "status": plan.status,
        "stages": list(plan.stages),
        "request": options | dict.fromkeys([*LAWS, "limits"]) | {"criterion": plan.criterion.name},
        "limits": [{"at_most": each.at_most, "at_least": each.at_least, "name": each.name} for each in limits],
        "extra": extra,
    }
    write_archive(path, kind, arrays, metadata)


def read_plan(cls: type[P], path: FilePath, kind: str | tuple[str, ...]) -> tuple[P, dict[str, Any]]:
    """The plan, and the `extra` metadata."""
    arrays, metadata = read_archive(path, kind)
    with naming(path):
        mdp = unpack_mdp(arrays, metadata)
    with naming(path), restoring("The saved plan"):
        limits = [Limit(arrays[f"limit_{number}"], **each) for number, each in enumerate(metadata["limits"])]
        options = metadata["request"] | {name: arrays.get(name) for name in LAWS} | {"limits": limits}
        request = Request()
        if options["criterion"] == Custom.name:  # its function was not saved
            request = Request(replace(request.goal, criterion=options.pop("criterion")))
        policies = zip(metadata["stages"], arrays["policies"], strict=True)
        stages = {name: Evaluation(mdp, policy) for name, policy in policies}
        trace = Trace(tuple(metadata["history"]), metadata["surrogate_value"], metadata["surrogate_gap"])
        plan = cls(mdp, stages, metadata["stage"], metadata["status"], request.given(mdp, **options), trace)
        return plan, metadata["extra"]
