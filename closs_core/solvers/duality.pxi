# Lower bounds on the optimum, by weak duality. docs/mathematics.md derives them.

# `value` is the dual objective, and `penalty` the term R*(V) that it subtracts.
Bound = namedtuple("Bound", "value penalty")


def feasible_terms(rows, multipliers, double temperature, *, bint predicted=False):
    """Makes the multipliers feasible, in place, and returns `rows.dual_terms` of them.

    They are projected onto the loss's dual domain, and then scaled down until they meet the equality constraint that a
    free intercept adds to the dual. If `predicted`, they are first set to what the last Newton step predicts.
    """
    flows = rows.flows(multipliers, predicted)
    return rows.dual_terms(multipliers, balance(rows.loss, flows) if rows.intercept else None, temperature)


def dual_bound(rows, Penalty penalty not None, multipliers, double C, double temperature, *, bint predicted=False):
    """The dual objective D at the multipliers omega (classes x rows), once feasible, and V (classes x columns):

        D = C sum_i w_i (margin * sum_j omega_ij + T entropy(omega_i)) - R*(V),    V = -C sum_i w_i r_i x_i',

    where r_i is the gradient in row i's scores that omega_i stands for. Under the ridge penalty, V is the coefficient
    matrix that the multipliers imply.
    """
    dual_loss, gradient = feasible_terms(rows, multipliers, temperature, predicted=predicted)
    cdef Vector dual = penalty.checked(gradient, rows.order)
    dual.scale(-C)
    if not is_relative(rows.loss):
        dual.centre()
    cdef double conjugate = penalty.conjugate(dual)
    return Bound(C * dual_loss - conjugate, conjugate), dual.array
