# A line search on cached scores: only its first trial reads the data.

SLOPE_SHARE = 0.2  # accept a point where the slope has fallen to this share of its start
MOST_TRIALS = 40


def line_search(rows, direction, C, temperature, tau, slope, bend, decrement):
    """Newton's method on the slope, inside a bracket. `slope` and `bend` are the penalty's two derivatives at 0.

    Returns the distance, and the summed loss there at the target temperature.
    """
    low, high, distance = 0.0, math.inf, 1.0
    for _ in range(MOST_TRIALS):
        loss, first, second = rows.line(direction, distance, temperature, tau).tolist()
        direction = None
        first = slope + distance * bend + C * first
        if abs(first) <= SLOPE_SHARE * decrement:
            return distance, loss
        low, high = (distance, high) if first < 0 else (low, distance)
        if high - low < 1e-3 * high:
            break
        guess = distance - first / max(bend + C * second, 1e-300)
        if high == math.inf:
            distance = min(guess, 4 * distance)
        elif low + 0.05 * (high - low) < guess < high - 0.05 * (high - low):
            distance = guess
        else:
            distance = (low + high) / 2 if low > 0 else high / 3
    return low, float(rows.line(None, low, temperature, tau)[0])
