"""The metadata of archives in earlier versions, rewritten as the present version has it."""

import math
from typing import Any


def from_version_1(metadata: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept a model's caveat with the plan and its provenance with the agent.

    It had no recovery limit, no clock and no continuous time.
    """
    metadata = dict(metadata)
    if "mdp" in metadata:
        metadata["mdp"] |= {"caveat": metadata.get("caveat", ""), "provenance": _provenance(metadata.get("extra", {}))}
        metadata["mdp"] |= dict.fromkeys(["period", "unit", "rate"])
    if "request" in metadata:
        metadata["request"] |= {"max_recovery_cost": math.inf}
    return metadata


def _provenance(agent: dict[str, Any]) -> dict[str, Any] | None:
    if "grid" in agent.get("spaces", {}):
        return {"origin": "grid", **agent["spaces"]}
    if agent.get("estimate"):
        return {"origin": "estimate", **agent["estimate"]}
    return None
