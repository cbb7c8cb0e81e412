"""Dual coordinate ascent on the exact kernel problem."""
