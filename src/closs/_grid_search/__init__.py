"""PathSearchCV: a grid search over estimators and pipelines."""
