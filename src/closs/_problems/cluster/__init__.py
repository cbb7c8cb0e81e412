"""Rows that live on Dask workers: what each worker holds, how the client calls them, and the problem they make."""
