"""The one optimiser: improve a criterion over policies, within limits that are convex in the occupancy."""
