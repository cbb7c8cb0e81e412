"""scikit-learn's side: parameters, fitted attributes, prediction, paths, search and saving."""
