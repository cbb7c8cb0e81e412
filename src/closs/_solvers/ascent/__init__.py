"""Dual coordinate ascent: its driver, and the ascent on a linear problem."""
