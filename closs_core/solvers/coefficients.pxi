# A kernel model's coefficients, rows x classes, as its multipliers imply them. Only a relative loss's are centred.

cdef double ROUNDING_CHANGE = 1e-12  # of a row's largest coefficient


cdef void imply_row(ScoredRows rows, double C, index_t row, const double *multipliers, double *out) noexcept:
    cdef double cost = C * rows.raw.weights[row], total = 0
    cdef int j, own = rows.raw.labels[row]
    for j in range(rows.classes):
        out[j] = 0 if j == own else -cost * multipliers[j]
        total -= out[j]
    if c.is_relative(rows.raw.loss):
        out[own] = total


def implied_coefficients(ScoredRows rows not None, double C, const double[:, ::1] multipliers):
    cdef double[:, ::1] out = np.empty((rows.count, rows.classes))
    cdef index_t row
    for row in range(rows.count):
        imply_row(rows, C, row, &multipliers[row, 0], &out[row, 0])
    return out.base


def update_coefficients(ScoredRows rows not None, double C, const double[:, ::1] multipliers, const index_t[::1] chosen,
                        double[:, ::1] coefficients, double[::1] sizes, double[::1] sums):
    """Updates the chosen rows' coefficients, each row's largest size and each class's sum, in place.

    Returns the rows that moved by more than rounding, and their changes.
    """
    cdef double[:, ::1] changes = np.empty((chosen.shape[0], rows.classes))
    cdef index_t[::1] moved = np.empty(chosen.shape[0], np.int64)
    cdef index_t i, j, row, count = 0
    cdef double size, largest
    cdef double *change
    cdef double *held
    for i in range(chosen.shape[0]):
        row = moved[count] = chosen[i]
        change, held = &changes[count, 0], &coefficients[row, 0]
        imply_row(rows, C, row, &multipliers[row, 0], change)
        size = largest = 0
        for j in range(rows.classes):
            held[j], change[j] = change[j], change[j] - held[j]
            size, largest = max(size, fabs(held[j])), max(largest, fabs(change[j]))
            sums[j] += change[j]
        sizes[row] = size
        count += largest > ROUNDING_CHANGE * size
    return moved.base[:count], changes.base[:count]
