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
    """Bounds on the loss's derivatives in a row's scores: on an entry of the gradient, on its Euclidean norm, and on
    the largest eigenvalue of T times the Hessian."""
    cdef c.Curvature kind = find_loss(loss).curvature
    if kind == c.ALL_PAIRS:
        return 1.0, sqrt(2), 0.5
    if kind == c.OWN_CLASS_PAIRS:
        return classes - 1.0, sqrt(classes * (classes - 1.0)), classes / 4.0
    return 1.0, sqrt(classes - 1), 0.25
