# The penalties that make coefficients exactly 0. norm.h declares their norms, which have a C file each.

cdef class SparsePenalty(Penalty):
    """R(B) = the sum over the features of l1 * norm(b) + l2 / 2 * |b|^2, where b is a feature's coefficients.

    The norm is the Euclidean one if `grouped`, and else the sum of absolute values. If `centred`, b is held to a sum of
    zero, as a group always is. Its methods also take tables of only some features, and then the intercepts.
    """

    cdef c.SparsePenalty raw
    cdef Team team
    cdef bint intercept
    cdef readonly double l1, l2
    cdef readonly bint grouped, centred

    def __init__(self, Team team not None, index_t features, double l1_ratio, *, bint grouped, bint centred,
                 bint intercept):
        if not 0 < l1_ratio <= 1:
            raise ValueError(f"expected an l1_ratio in (0, 1], got {l1_ratio}")
        self.team, self.features, self.intercept = team, features, intercept
        self.raw.norm = &c.group_lasso if grouped else &c.centred_lasso if centred else &c.lasso
        self.raw.l1 = self.l1 = l1_ratio
        self.raw.l2 = self.l2 = 1 - l1_ratio
        self.grouped, self.centred = grouped, self.raw.norm.centred

    cdef Vector checked(self, coefficients, order):
        if not 0 <= coefficients.shape[1] - self.intercept <= self.features:
            raise ValueError(f"a penalty on {self.features} features got coefficients of shape {coefficients.shape}")
        return Vector(coefficients, order)

    cdef c.Layout layout(self, Vector table) noexcept:
        cdef index_t classes = table.raw.classes, columns = table.raw.columns
        if table.raw.column_major:
            return c.Layout(classes, columns - self.intercept, 1, classes)
        return c.Layout(classes, columns - self.intercept, columns, 1)

    cdef double value_at(self, Vector point) except? -1:
        return self.feature_values(point).sum()

    def values(self, coefficients):
        """Each feature's part of R."""
        return self.feature_values(self.checked(coefficients, "F" if coefficients.flags.f_contiguous else "C"))

    cdef feature_values(self, Vector point):
        cdef c.Layout layout = self.layout(point)
        values = np.empty(layout.features)
        cdef double *out = <double *>address(values)
        with nogil:
            c.penalty_values(&self.team.raw, self.raw, layout, point.raw.at, out)
        self.team.check()
        return values

    def duals(self, gradient):
        """Each feature's dual norm, and the squared distance of the table from where those are at most l1."""
        cdef Vector table = self.checked(gradient, "F" if gradient.flags.f_contiguous else "C")
        cdef c.Layout layout = self.layout(table)
        norms, squares = np.empty(layout.features), np.empty(layout.features)
        cdef double *norms_out = <double *>address(norms)
        cdef double *squares_out = <double *>address(squares)
        with nogil:
            c.penalty_duals(&self.team.raw, self.raw, layout, table.raw.at, norms_out, squares_out)
        self.team.check()
        return norms, float(squares.sum())

    def priorities(self, coefficients, gradient, const double[::1] metric not None, double share):
        """A table of how far a proximal gradient step would move each coefficient that is 0, in the units of the
        gradient, if l1 were `share` of what it is. The others, and the intercepts, get infinity."""
        cdef Vector slopes = self.checked(gradient, "F" if gradient.flags.f_contiguous else "C")
        cdef Vector point = slopes.like(coefficients), out = slopes.like(np.empty_like(slopes.array))
        cdef c.Layout layout = self.layout(slopes)
        cdef c.SparsePenalty weaker = c.SparsePenalty(self.raw.norm, share * self.l1, self.l2)
        if metric.shape[0] != slopes.raw.columns:
            raise ValueError(f"expected a metric for each of {slopes.raw.columns} columns, got {metric.shape[0]}")
        out.array[:, layout.features:] = INFINITY
        with nogil:
            c.penalty_priorities(&self.team.raw, weaker, layout, point.raw.at, slopes.raw.at, &metric[0], out.raw.at)
        self.team.check()
        return out.array
