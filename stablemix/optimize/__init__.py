"""The optimiser that every planner uses: policy coordinates, constraints, SQP, and the search over starts."""
