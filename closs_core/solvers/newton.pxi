# Newton steps on the loss at temperature T + tau, with offsets that make its minimiser tend to the one at T.

# `undecided` is the weight of the rows with curvature; `slack` estimates the gap that further cooling must close.
Step = namedtuple("Step", "objective decrement distance undecided slack")

LAG = 0.3  # share of the last curvature kept while cooling, so that rows which flip in and out keep some
MULTIPLIER_FLOOR = math.exp(-5)  # offsets treat smaller multipliers, relative to a typical one, as this
INTERCEPT_DAMPING = 1e-3  # the unpenalised intercept's ridge, in the units of the data


class Newton:
    """The point, and what one step leaves to the next. `squares` is the rows' weighted sum of |x|^2."""

    def __init__(self, rows, squares, solver, memory, seed):
        self.rows, self.squares, self.seed = rows, squares, seed
        self.equations = Equations(rows, solver, memory)
        self.penalised = np.ones(rows.shape[1])
        if rows.intercept:
            self.penalised[-1] = 0

    def start(self, weights, C, temperature, typical_multiplier=None):
        """Moves to `weights`, and returns the objective. Given `typical_multiplier`, the next offsets will come from
        the multipliers that the rows hold."""
        self.C, self.temperature = C, temperature
        self.tau = self.smoothed = 0.0
        self.typical_multiplier = typical_multiplier
        return self.move_to(weights)

    def move_to(self, weights):
        """Returns the objective, from fresh scores."""
        self.weights, self.distance = weights, 0.0
        return penalty(weights, self.rows.intercept) + self.C * self.rows.measure(weights, self.temperature)

    def step(self, tau, recentre, negligible, accuracy, deadline):
        """One step at T + tau. Rows that could change the objective by `negligible` in all are left out."""
        rows, C, smoothed = self.rows, self.C, self.temperature + tau
        continuing = self.smoothed > 0 and tau > 0.01 * self.temperature and self.distance <= 3
        gradient, totals = rows.evaluate({
            "distance": self.distance,
            "temperature": smoothed,
            "tau": tau,
            "recentre": recentre,
            "old_temperature": self.smoothed if self.smoothed or self.typical_multiplier else smoothed,
            "old_tau": self.tau,
            "floor": MULTIPLIER_FLOOR * (self.typical_multiplier or 1 / MULTIPLIER_FLOOR),
            "lag": LAG if continuing else 0,
            "negligible": min(negligible / (C * rows.total_weight * smoothed), 1e-4),
        })
        mass, squared_mass, undecided, payoff = totals[:4].tolist()
        self.tau, self.smoothed, self.seed = tau, smoothed, self.seed + 2
        self.typical_multiplier = min(max(squared_mass / mass, 1e-100), 1) if mass > 0 else 1e-100

        shrinkage = self.weights * self.penalised
        gradient *= C
        gradient += shrinkage
        curvature = self.curvature(totals[4:])
        stiffness = curvature.scale * (self.squares + rows.total_weight)
        direction = self.equations.solve(centred(gradient), curvature, stiffness, accuracy, deadline)
        decrement = -inner(gradient, direction)

        slope, bend = inner(shrinkage, direction), 2 * penalty(direction, rows.intercept)
        self.distance, loss = line_search(rows, direction, C, self.temperature, tau, slope, bend, decrement)
        self.weights = self.weights + self.distance * direction
        objective = penalty(self.weights, rows.intercept) + C * loss
        return Step(objective, decrement, self.distance, undecided, C * (loss - payoff))

    def curvature(self, traces):
        rows, scale = self.rows, self.C / self.smoothed
        ridge = self.penalised.copy()
        if rows.intercept:
            mean_square = 1 + self.squares / rows.total_weight
            ridge[-1] = INTERCEPT_DAMPING * min(1 / mean_square, scale * rows.total_weight / rows.count)
        # Each class gets an equal share of any sample, so that rare ones keep their curvature.
        importance = 1 / (len(traces) * (traces + (1e-12 * traces.max() + 1e-100)))
        return Curvature(scale, ridge, importance, self.seed)

    def bound(self):
        """The bound from the multipliers that the last step predicts, which the rows then hold."""
        return dual_bound(self.rows, None, self.C, self.temperature, 1 / self.smoothed)[0]
