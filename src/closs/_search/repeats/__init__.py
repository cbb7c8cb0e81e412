"""Which rows repeat, and whether those are copies or independent draws."""
