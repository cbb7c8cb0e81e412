"""A path holds one problem open, and solves it at any C and temperature. Each solve gives a fitted model."""
