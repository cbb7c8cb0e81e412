"""Kernel functions, and the ways to hold a kernel matrix: in blocks, in a cache or as a factor."""
