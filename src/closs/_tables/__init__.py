"""TabularMCL: from a raw table to the rows of a Laplacian kernel model."""
