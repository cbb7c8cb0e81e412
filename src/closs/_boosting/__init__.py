"""The rounds of GentleBoost.C, and its trees."""
