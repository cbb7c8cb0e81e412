"""GentleBoostC against the published errors of Zhang, Jordan, Li and Yeung (AISTATS 2009)."""

from closs import GentleBoostC

from ..datasets import raw
from .harness import print_header, print_row

PUBLISHED = {
    "vowel": 47.62,
    "waveform": 16.53,
    "segmentation": 4.05,
    "optdigits": 3.17,
    "pendigits": 3.14,
    "satimage": 8.75,
}
WAVEFORM_ROWS = 300  # as in the paper


def table() -> None:
    print_header("Test error %, 100 rounds, 8 leaves, T = 1", ["set", "GentleBoostC", "published"])
    for name, published in PUBLISHED.items():
        X, y, X_test, y_test = raw(name)
        rows = slice(WAVEFORM_ROWS if name == "waveform" else None)
        model = GentleBoostC(learning_rate=1, early_stopping=False).fit(X[rows], y[rows])
        error = 100 * (1 - model.score(X_test, y_test))
        print_row(name, f"{error:.2f}", f"{published:.2f}")
