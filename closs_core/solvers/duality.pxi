# Lower bounds on the optimum.

# The dual objective, and the part of it that is half the squared norm of the weights that its multipliers imply.
Bound = namedtuple("Bound", "value penalty")


def penalty(weights, intercept):
    """Half the squared norm of the weights, less the intercept's column."""
    features = weights[:, :weights.shape[1] - intercept]
    return 0.5 * inner(features, features)


def feasible_terms(rows, multipliers, temperature, predicted=False):
    """Makes the multipliers feasible, in place, and returns `rows.dual_terms` of them."""
    flows = rows.flows(multipliers, predicted)
    return rows.dual_terms(multipliers, balance(rows.loss, flows) if rows.intercept else None, temperature)


def dual_bound(rows, multipliers, C, temperature, predicted=False):
    """The bound that the multipliers give once feasible, and the weights that they imply."""
    payoff, weights = feasible_terms(rows, multipliers, temperature, predicted)
    weights *= -C
    norm = penalty(weights if is_relative(rows.loss) else centred(weights), rows.intercept)
    return Bound(C * payoff - norm, norm), weights
