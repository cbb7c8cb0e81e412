"""Cross-validation: folds, calibration, scoring, and the search of the estimators that tune themselves."""
