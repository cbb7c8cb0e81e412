"""Races that measure how well closs uses the processor: SIMD levels, threads and the main loops."""
