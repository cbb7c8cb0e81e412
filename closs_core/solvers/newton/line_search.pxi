# A line search on cached scores: only its first trial reads the data.

cdef double SLOPE_SHARE = 0.2  # of the slope at 0: the strong Wolfe curvature condition (Nocedal and Wright 2006, 3.1)
cdef int MAX_TRIALS = 40  # enough to shrink a step by 1e-19
cdef double MAX_GROWTH = 4  # of the step size in one trial, until the minimiser is bracketed
cdef double SAFEGUARD = 0.05  # a trial must lie this share of the bracket away from its ends
cdef double NARROW_BRACKET = 1e-3  # relative width at which the slope is taken to jump there
cdef double VALUE_ROUNDING = 1e-10  # of the smoothed objective: a smaller rise may be rounding


cdef (double, double) line_search(
    rows, Penalty penalty, Vector point, Vector direction, double C, double temperature, double tau, double decrement,
    double smoothed_loss, double longest
) except *:
    """Minimises the smoothed objective along `direction`, by a safeguarded Newton iteration on its slope.

    At 0, the slope is -decrement and the summed loss is `smoothed_loss`. Returns the step size, which is at most
    `longest`, and the summed loss there at the target temperature.

    A small slope is not enough. Where a few rows have next to no curvature, the objective falls steeply, and then rises
    gently to far above its start. So it must not have risen, as in Hager and Zhang's (2005) approximate Wolfe test.
    """
    cdef double low = 0, high = INFINITY, step_size = 1, loss, slope, curvature, guess, smoothed, rise
    cdef (double, double) from_penalty
    cdef int trial
    cdef bint has_risen
    for trial in range(MAX_TRIALS):
        totals = rows.line(None if trial else direction.array, step_size, temperature, tau)
        loss, slope, curvature, smoothed = totals.tolist()
        from_penalty = penalty.line_derivatives(point, direction, step_size)
        slope, curvature = from_penalty[0] + C * slope, from_penalty[1] + C * curvature
        rise = step_size * (from_penalty[0] - step_size * from_penalty[1] / 2) + C * (smoothed - smoothed_loss)
        has_risen = slope > 0 and rise > VALUE_ROUNDING * (C * fabs(smoothed_loss) + fabs(from_penalty[0]))
        if (fabs(slope) <= SLOPE_SHARE * decrement and not has_risen) or (slope < 0 and step_size >= longest):
            return step_size, loss
        if slope < 0:
            low = step_size
        else:
            high = step_size
        if high - low < NARROW_BRACKET * high:
            break
        guess = step_size - slope / max(curvature, 1e-300)
        if high == INFINITY:
            step_size = min(guess, MAX_GROWTH * step_size, longest)
        elif low + SAFEGUARD * (high - low) < guess < high - SAFEGUARD * (high - low):
            step_size = guess
        else:
            step_size = (low + high) / 2 if low > 0 else high / 3
    return low, rows.line(None, low, temperature, tau)[0]
