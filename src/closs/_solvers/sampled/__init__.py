"""Fits of many rows that do most of their work on samples."""
