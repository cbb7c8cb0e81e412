"""Races against peers. Run them with `python -m benchmarks.race`."""
