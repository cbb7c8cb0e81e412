"""The kernel estimator: kernel values, their cache and factors, and the exact and Nystrom problems."""
