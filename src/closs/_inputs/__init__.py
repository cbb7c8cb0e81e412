"""Checks and conversions of what callers pass. Nothing here changes their data."""
