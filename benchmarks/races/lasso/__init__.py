"""Races of sparse models, and the drivers of their peers."""
