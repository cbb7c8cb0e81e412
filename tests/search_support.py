"""Classes whose true probabilities are known, for tests of the tuned estimators."""

import numpy as np
import pytest
from scipy.special import softmax

from closs import KernelMCLCV, LinearMCLCV

both = pytest.mark.parametrize("kind", [LinearMCLCV, KernelMCLCV])


class Gaussians:
    """Class j is a unit Gaussian, `apart` along axis j."""

    def __init__(self, shares, columns, apart, seed=0):
        self.shares, self.rng = np.divide(shares, np.sum(shares)), np.random.default_rng(seed)
        self.centres = apart * np.eye(len(shares), columns)
        self.X_test, self.y_test = self.draw(3000)

    def rows(self, y):
        return self.centres[y] + self.rng.normal(size=(len(y), self.centres.shape[1]))

    def draw(self, n):
        y = self.rng.choice(len(self.shares), n, p=self.shares)
        return self.rows(y), y

    def truth(self, X):
        return softmax(X @ self.centres.T + np.log(self.shares), axis=1)

    def regret(self, model, change=lambda X: X):
        """The mean Kullback-Leibler divergence from the true probabilities to the model's."""
        P = self.truth(self.X_test)
        return (P * (np.log(P) - model.predict_log_proba(change(self.X_test)))).sum(axis=1).mean()

    def overconfidence(self, model):
        P = model.predict_proba(self.X_test)
        return P.max(axis=1).mean() - self.truth(self.X_test)[np.arange(len(P)), P.argmax(axis=1)].mean()
