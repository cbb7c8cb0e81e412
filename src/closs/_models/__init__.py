"""Fitted models. They are frozen, and they only predict."""
