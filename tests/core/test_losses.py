import mpmath
import numpy as np
import pytest
from scipy.special import softmax

from closs import losses
from support import LOSSES, loss_values

each_loss = pytest.mark.parametrize("loss", LOSSES)


def random_scores(n=13, m=5, size=1.0, seed=0):
    rng = np.random.default_rng(seed)
    scores = size * rng.normal(size=(n, m))
    return scores - scores.mean(axis=1, keepdims=True), rng.integers(m, size=n)


def exact_value(row, c, loss, T, u):
    g, T = [mpmath.mpf(x) for x in row], mpmath.mpf(T)
    terms = [mpmath.exp((u + x - (g[c] if loss != "lee_lin_wahba" else 0)) / T) for j, x in enumerate(g) if j != c]
    return T * (mpmath.log1p(sum(terms)) if loss == "crammer_singer" else sum(map(mpmath.log1p, terms)))


@each_loss
@pytest.mark.parametrize("T", [1e-8, 1e-3, 0.1, 1, 1e3, 1e8])
@pytest.mark.parametrize(("size", "u"), [(1e-3, 0), (1, 1), (30, 1), (1e6, 1), (1, 1e6)])
def test_values_against_mpmath(loss, T, size, u):
    scores, y = random_scores(size=size)
    with mpmath.workdps(60):
        expected = [float(exact_value(row, c, loss, T, u)) for row, c in zip(scores, y, strict=True)]
    np.testing.assert_allclose(
        losses.value(scores, y, loss=loss, temperature=T, margin=u), expected, rtol=1e-11, atol=1e-290
    )


@each_loss
@pytest.mark.parametrize("m", [2, 3, 17, 1100])
@pytest.mark.parametrize("T", [0, 50])
def test_values_for_any_number_of_classes(loss, m, T):
    scores, y = random_scores(300, m)
    np.testing.assert_allclose(
        losses.value(scores, y, loss=loss, temperature=T), loss_values(scores, y, loss, T), rtol=1e-12
    )


@each_loss
@pytest.mark.parametrize("T", [0.3, 2])
def test_derivatives_against_finite_differences(loss, T):
    scores, y = random_scores()
    options = {"loss": loss, "temperature": T, "margin": 0.7}
    for function, derivative in [(losses.value, losses.gradient), (losses.gradient, losses.hessian)]:
        columns = [
            (function(scores + h, y, **options) - function(scores - h, y, **options)) / 2e-6 for h in 1e-6 * np.eye(5)
        ]
        np.testing.assert_allclose(derivative(scores, y, **options), np.stack(columns, axis=-1), atol=1e-8)


@each_loss
def test_gradient_at_zero_temperature_is_the_limit(loss):
    scores, y = random_scores()
    scores[0] = 0  # ties
    cold, frozen = (losses.gradient(scores, y, loss=loss, temperature=T) for T in (1e-7, 0))
    np.testing.assert_allclose(frozen, cold, atol=1e-12)


@each_loss
@pytest.mark.parametrize(("T", "u"), [(1, 1), (0.3, 1), (5, 2), (1, 0), (0.1, 1)])
@pytest.mark.parametrize("m", [2, 3, 6])
def test_probabilities_invert_optimal_scores(loss, T, u, m):
    P = np.random.default_rng(m).dirichlet(np.ones(m), size=20)
    options = {"loss": loss, "temperature": T, "margin": u}
    scores = losses.optimal_scores(P, **options)
    np.testing.assert_allclose(scores.sum(axis=1), 0, atol=1e-10)
    np.testing.assert_allclose(losses.probabilities(scores, **options), P, atol=3e-7)
    assert (np.argsort(scores) == np.argsort(P)).all()  # Fisher consistency

    def expected(g):
        return sum(P[:, c] * loss_values(g, np.full(len(P), c), loss, T, u) for c in range(m))

    assert (expected(scores + random_scores(20, m, 1e-3)[0]) > expected(scores)).all()


def test_c_loss_probabilities_keep_the_digits_of_unlikely_classes():
    scores = np.array([[40.0, -15, -25], [3, 3, -6], [0.1, 0, -0.1]])
    for T, u in [(1, 1), (0.2, 1), (0.2, 100)]:
        with mpmath.workdps(60):
            sums = [
                [
                    sum(mpmath.exp((mpmath.mpf(a) + b + u * (c != k)) / T) for k, b in enumerate(row))
                    for c, a in enumerate(row)
                ]
                for row in scores
            ]
            expected = [[float(x / sum(row)) for x in row] for row in sums]
        np.testing.assert_allclose(losses.probabilities(scores, temperature=T, margin=u), expected, rtol=1e-11)
    np.testing.assert_allclose(losses.probabilities(scores, margin=0), softmax(scores, axis=1), rtol=1e-13)


@each_loss
@pytest.mark.parametrize("T", [1e-6, 1, 1e6])
def test_probabilities_are_distributions_that_rank_as_the_scores_do(loss, T):
    scores, _ = random_scores(200, size=3)
    P = losses.probabilities(scores, loss=loss, temperature=T)
    np.testing.assert_allclose(P.sum(axis=1), 1)
    assert (np.diff(np.take_along_axis(P, np.argsort(scores), axis=1)) >= -1e-15).all()
    assert loss != "lee_lin_wahba" or P.min() > 0


def test_proposition_11_orders_the_losses():
    scores, y = random_scores(500)
    hinge, smooth = (losses.value(scores, y, temperature=T) for T in (0, 0.4))
    chain = [scores.argmax(axis=1) != y, hinge, smooth, hinge + 0.4 * np.log(5)]
    assert (np.diff(chain, axis=0) >= -1e-15).all()
    assert (smooth <= losses.value(scores, y, loss="weston_watkins", temperature=0.4)).all()


def test_proposition_12_gives_the_limits_in_temperature():
    scores, y = random_scores(100)
    curve = np.array([losses.value(scores, y, temperature=T) for T in np.logspace(-7, 6, 14)])
    assert (np.diff(curve, axis=0) >= 0).all()
    np.testing.assert_allclose(curve[0], losses.value(scores, y, temperature=0), atol=1e-6)
    np.testing.assert_allclose(curve[-1] - 1e6 * np.log(5), (4 - 5 * scores[np.arange(100), y]) / 5, atol=1e-4)


@pytest.mark.parametrize("P", [[0.6, 0.3, 0.06, 0.04], [0.4, 0.22, 0.2, 0.18]])
def test_theorems_7_and_10_on_the_pairwise_limit(P):
    (g,) = losses.optimal_scores([P], loss="weston_watkins", temperature=1e-4)
    assert g[0] == pytest.approx(1 + g[1], abs=5e-3)
    assert (g[1] >= g[2:] - 1e-9).all()


def test_theorems_8_and_14_on_the_c_loss_limit():
    majority, plurality = losses.optimal_scores([[0.6, 0.3, 0.1], [0.4, 0.35, 0.25]], temperature=1e-4)
    np.testing.assert_allclose(majority, [2 / 3, -1 / 3, -1 / 3], atol=2e-3)
    np.testing.assert_allclose(plurality, 0, atol=2e-3)


def test_theorem_9_on_the_constrained_limit():
    g = losses.optimal_scores([[0.2, 0.4, 0.25, 0.15]], loss="lee_lin_wahba", temperature=1e-4)
    np.testing.assert_allclose(g, [[-1, 3, -1, -1]], atol=5e-3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: losses.value([[0, 0]], [2]), "class indices"),
        (lambda: losses.value([[0, 0]], [0.5]), "class indices"),
        (lambda: losses.value([[0, 0]], [0, 1]), "each of the 1 rows"),
        (lambda: losses.value([[0, np.nan]], [0]), "NaN"),
        (lambda: losses.value([[0, 0]], [0], loss="hinge"), "'loss'"),
        (lambda: losses.hessian([[0, 0]], [0], temperature=0), "'temperature'"),
        (lambda: losses.probabilities([[0, 0]], temperature=0), "'temperature'"),
        (lambda: losses.optimal_scores([[1, 0]]), "positive"),
        (lambda: losses.optimal_scores([[0.5, 0.6]]), "sum to 1"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@each_loss
def test_a_vector_holds_the_scores_of_two_classes(loss):
    s, y, step = np.linspace(-3, 3, 7), np.arange(7) % 2, 1e-4
    options = {"loss": loss, "temperature": 0.7, "margin": 0.5}

    def value(s):
        return loss_values(np.column_stack([-s, s]) / 2, y, **options)

    np.testing.assert_allclose(losses.value(s, y, **options), value(s))
    slopes, bends = (value(s + step) - value(s - step)) / (2 * step), value(s + step) - 2 * value(s) + value(s - step)
    np.testing.assert_allclose(losses.gradient(s, y, **options), slopes, atol=1e-7)
    np.testing.assert_allclose(losses.hessian(s, y, **options), bends / step**2, atol=1e-6)
    for result in (losses.gradient(s, y, **options), losses.hessian(s, y, **options)):
        assert (result.shape, result.dtype) == (slopes.shape, np.float64)
    scores = losses.optimal_scores([[0.2, 0.8]], **options)
    np.testing.assert_allclose(losses.probabilities(scores[:, 1] - scores[:, 0], **options), [[0.2, 0.8]], atol=1e-6)
