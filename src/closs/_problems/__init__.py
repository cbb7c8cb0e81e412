"""From data to an optimisation problem, and from its solution back to a model."""
