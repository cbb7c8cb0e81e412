# Newton steps on the loss at temperature T + tau, with offsets that make its minimiser tend to the one at T.

# `undecided` is the weight of the rows with curvature.
Step = namedtuple("Step", "objective decrement distance undecided")

UNDECIDED_PER_MASS = 5  # so that a hard margin, whose multipliers are all tiny, is centred as tightly as a soft one
LAG = 0.3  # share of the last curvature kept while cooling, so that rows which flip in and out keep some
MULTIPLIER_FLOOR = 0.02  # offsets treat smaller multipliers, relative to a typical one, as this
INTERCEPT_DAMPING = 1e-3  # the unpenalised intercept's ridge, in the units of the data


class Newton:
    """The point, and what one step leaves to the next. `squares` is the rows' weighted sum of |x|^2."""

    def __init__(self, rows, squares, solver, memory, seed):
        self.rows, self.squares, self.seed = rows, squares, seed
        self.equations = Equations(rows, solver, memory)
        self.tau, self.typical_multiplier = 0.0, None
        self.penalised = np.ones(rows.shape[1])
        if rows.intercept:
            self.penalised[-1] = 0

    def start(self, weights, C, temperature, hinted=False):
        """Moves to `weights`, and returns the objective. If `hinted`, the first offsets will come from the multipliers
        that the rows hold."""
        self.C, self.temperature = C, temperature
        self.tau = self.smoothed = 0.0
        self.typical_multiplier = (self.typical_multiplier or 1.0) if hinted else None
        return self.move_to(weights)

    def move_to(self, weights):
        """Returns the objective, from fresh scores."""
        self.weights, self.distance = weights, 0.0
        self.loss = self.rows.measure(weights, self.temperature)
        return penalty(weights, self.rows.intercept) + self.C * self.loss

    def evaluate(self, tau, recentre, lagged, negligible, headroom):
        """Takes the gradient at T + tau, less the rows that could change the objective by `negligible` in all.

        Returns the slack: the gap that would remain if the point were centred and its multipliers stayed as they are.
        """
        rows, C, smoothed = self.rows, self.C, self.temperature + tau
        continuing = lagged and self.smoothed > 0 and tau > 0.01 * self.temperature and self.distance <= 3
        self.gradient, self.totals = rows.evaluate({
            "distance": self.distance,
            "temperature": smoothed,
            "tau": tau,
            "recentre": recentre or not self.smoothed,
            "old_temperature": self.smoothed,
            "old_tau": self.tau,
            "floor": MULTIPLIER_FLOOR * self.typical_multiplier if self.typical_multiplier else 1,
            "headroom": headroom,
            "lag": LAG if continuing else 0,
            "negligible": min(negligible / (C * rows.total_weight * smoothed), 1e-4),
        })
        mass, squared_mass, self.undecided, payoff = self.totals[:4].tolist()
        self.tau, self.smoothed, self.seed = tau, smoothed, self.seed + 2
        self.typical_multiplier = min(max(squared_mass / mass, 1e-100), 1) if mass > 0 else 1e-100
        self.undecided = min(self.undecided, UNDECIDED_PER_MASS * mass)
        self.distance = 0.0
        return C * (self.loss - payoff) if tau > 0 else 0.0

    def step(self, accuracy, deadline, effort):
        """Solves the Newton equations at the point last evaluated, with samples `effort` times the usual size, and
        searches along the solution."""
        rows, C, tau, gradient = self.rows, self.C, self.tau, self.gradient
        shrinkage = self.weights * self.penalised
        gradient *= C
        gradient += shrinkage
        curvature = self.curvature(self.totals[4:], effort)
        stiffness = curvature.scale * (self.squares + rows.total_weight)
        direction = self.equations.solve(centred(gradient), curvature, stiffness, accuracy, deadline)
        decrement = -inner(gradient, direction)

        slope, bend = inner(shrinkage, direction), 2 * penalty(direction, rows.intercept)
        self.distance, self.loss = line_search(rows, direction, C, self.temperature, tau, slope, bend, decrement)
        self.weights = self.weights + self.distance * direction
        objective = penalty(self.weights, rows.intercept) + C * self.loss
        return Step(objective, decrement, self.distance, self.undecided)

    def curvature(self, traces, effort):
        rows, scale = self.rows, self.C / self.smoothed
        ridge = self.penalised.copy()
        if rows.intercept:
            mean_square = 1 + self.squares / rows.total_weight
            ridge[-1] = INTERCEPT_DAMPING * min(1 / mean_square, scale * rows.total_weight / rows.count)
        # Each class gets an equal share of any sample, so that rare ones keep their curvature.
        importance = 1 / (len(traces) * (traces + (1e-12 * traces.max() + 1e-100)))
        sparsity = effort / max(self.totals[2] / rows.total_weight, 1e-6)
        return Curvature(scale, ridge, importance, sparsity, self.seed)

    def bound(self):
        """The bound from the multipliers that the last step predicts, which the rows then hold."""
        return dual_bound(self.rows, None, self.C, self.temperature, predicted=True)[0]
