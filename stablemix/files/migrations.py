"""The facts of archives in earlier versions, rewritten as the present version has them."""

from typing import Any

# What version 2 added to a model, with the values that version 1 implied.
MODEL_DEFAULTS = {"caveat": "", "provenance": None}


def from_version_1(facts: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept a model's caveat with the plan, and its provenance with the agent."""
    added = {"caveat": facts.get("caveat", ""), "provenance": _provenance(facts.get("extra", {}))}
    return facts | {"mdp": MODEL_DEFAULTS | facts["mdp"] | added}


def _provenance(agent: dict[str, Any]) -> dict[str, Any] | None:
    if "grid" in agent.get("spaces", {}):
        return {"origin": "grid", **agent["spaces"]}
    if agent.get("estimate"):
        return {"origin": "estimate", **agent["estimate"]}
    return None
