"""The machine: threads, memory and the terminal."""
