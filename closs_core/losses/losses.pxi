# The compiled losses, by name.

cdef tuple loss_names():
    names = []
    while c.losses[len(names)]:
        names.append(c.losses[len(names)].name.decode())
    return tuple(names)


LOSSES = loss_names()


cdef const c.Loss *find_loss(name) except NULL:
    return c.losses[<int>LOSSES.index(name)]


def is_relative(loss):
    """Whether the loss sees only differences of scores. If not, their sum must be held at zero."""
    return c.is_relative(find_loss(loss))


def balance(loss, const double[:, ::1] flows not None):
    """The share to keep of the multipliers that rows of class c put on class j, given their sums flows[c, j]."""
    cdef const c.Loss *found = find_loss(loss)
    if flows.shape[0] != flows.shape[1]:
        raise ValueError("flows must be square")
    keep = np.empty((flows.shape[0], flows.shape[0]))
    cdef double *out = <double *>address(keep)
    cdef int failed
    with nogil:
        failed = found.balance(flows.shape[0], &flows[0, 0], out)
    if failed:
        raise MemoryError
    return keep


def derivative_bounds(loss, int classes):
    """Bounds on the loss's gradient in a row's scores: on an entry, and on its Euclidean norm."""
    cdef c.Curvature kind = find_loss(loss).curvature
    if kind == c.ALL_PAIRS:
        return 1.0, sqrt(2)
    if kind == c.OWN_CLASS_PAIRS:
        return classes - 1.0, sqrt(classes * (classes - 1.0))
    return 1.0, sqrt(classes - 1)


def calibration_sums(
    const double[:, ::1] scores not None,
    double scale,
    const double[::1] offsets not None,
    const double[::1] roots not None,
):
    """The table, totals, products, log_sums and squares of `losses/calibration.h`."""
    cdef c.CalibrationSums sums
    sums.classes, sums.rows, sums.scale = scores.shape[0], scores.shape[1], scale
    if offsets.shape[0] != sums.classes or roots.shape[0] != sums.rows or not sums.classes * sums.rows:
        raise ValueError("scores must have a row for each offset, and a column for each root")
    table, totals, products = np.empty((sums.classes + 1, sums.rows)), np.empty(sums.classes), np.empty(sums.classes)
    sums.scores, sums.offsets, sums.roots = &scores[0, 0], &offsets[0], &roots[0]
    sums.table = <double *>address(table)
    sums.totals, sums.products = <double *>address(totals), <double *>address(products)
    cdef int failed
    with nogil:
        failed = c.calibration_sums(&sums)
    if failed:
        raise MemoryError
    return table, totals, products, sums.log_sums, sums.squares
