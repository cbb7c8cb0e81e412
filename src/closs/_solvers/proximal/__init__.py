"""Proximal Newton steps, for the penalties that make coefficients exactly 0."""
