# The Newton equations, solved by conjugate gradients under the preconditioner that is cheapest overall.

# `sparsity` is all rows' weight over that of the undecided ones. Samples are drawn that much more finely, because few
# heavy rows leave directions that only light ones hold.
Curvature = namedtuple("Curvature", "scale ridge importance sparsity seed")

ROWS_PER_UNKNOWN = 30  # sampled for Hessian products
LEAST_ROWS = 4000  # a smaller sample saves nothing beside the overhead of a call
LEAST_ROW_SHARE = 0.15  # of all rows: a smaller sample saves little beside the passes that every step makes
FIRST_BUILD_PRODUCTS = 5  # start with the best preconditioner that costs no more than this many products
REBUILD_SHARE = 0.5  # rebuild once iterations on an old preconditioner have cost this share of a new one
STALE_CAUTION = 0.05  # an old preconditioner understates the residual, so ask this much more of it
ROUNDING_FALL = 1e-10  # of the squared residual: float32 products can resolve no more
MOST_ITERATIONS = 2000  # in one step; the next goes on from a better point
SINGLE_RANGE = 1e24  # sums of squares within this of 1 stay clear of float32's limits


def inner(a, b):
    return float(a.ravel("K").dot(b.ravel("K")))


class Equations:
    """Solves H d = -g. Better preconditioners cost more to build, so each is bought only once iterating without it
    has cost as much as it would, which keeps the total within a small factor of the best choice in hindsight."""

    def __init__(self, rows, solver, memory):
        self.rows = rows
        kinds = {"newton-cholesky": [Whole], "newton-cg": [Diagonal, ClassBlocks]}
        ladder = [kind(rows) for kind in kinds.get(solver, [Diagonal, ClassBlocks, Whole])]
        self.ladder = ladder[:1] + [rung for rung in ladder[1:] if rung.bytes_needed() <= memory]
        self.single = rows.allows_single
        self.set_sample(rows.count)
        while len(self.ladder) > 1 and self.upgrade_cost() <= FIRST_BUILD_PRODUCTS * self.product_cost:
            del self.ladder[0]
        self.debt = math.inf  # the cost of the iterations since the last build

    @property
    def solver(self):
        return self.ladder[0].solver

    def set_sample(self, count):
        m, columns = self.rows.shape
        rate = 2.5 if self.single else 5 if self.rows.row_entries >= columns else 16
        self.product_cost = count * (m + 2) * (rate * self.rows.row_entries + 30) + 100 * m * columns + 2e6
        self.sampled = count

    def upgrade_cost(self):
        return min([rung.build_cost(self.single, self.sampled) for rung in self.ladder[1:]], default=math.inf)

    def select(self, curvature):
        rows = self.rows
        budget = max(ROWS_PER_UNKNOWN * math.prod(rows.shape), LEAST_ROW_SHARE * rows.count, LEAST_ROWS)
        importance = curvature.importance * (budget * curvature.sparsity)
        self.set_sample(rows.select(importance, curvature.scale, curvature.seed, self.single))

    def build(self, curvature):
        if not self.ladder[0].build(curvature, self.single):
            self.single = False
            self.select(curvature)
            self.ladder[0].build(curvature, False)
        self.debt = 0

    def solve(self, gradient, curvature, stiffness, accuracy, deadline):
        """Returns the direction. `accuracy(decrement)` gives the two levels for the residual to fall to: the share of
        its first squared norm in the preconditioner's metric, and its squared Euclidean norm."""
        if self.single and not (stiffness < SINGLE_RANGE and curvature.ridge.min() > 1 / SINGLE_RANGE):
            self.single, self.debt = False, math.inf
        self.select(curvature)
        size = np.abs(gradient).max()
        direction = np.zeros_like(gradient)
        if size == 0:
            return direction
        gradient = gradient / size  # so that float32 has range to spare
        residual = -gradient
        while True:
            rung = self.ladder[0]
            fresh = self.debt >= REBUILD_SHARE * rung.build_cost(self.single, self.sampled)
            if fresh:
                self.build(curvature)
            iteration_cost = self.product_cost + rung.solve_cost(self.single)
            budget = self.upgrade_cost() if fresh else rung.build_cost(self.single, self.sampled)
            limit = min(budget / iteration_cost + 2, MOST_ITERATIONS)

            def solved_at(fall, caution=1 if fresh else STALE_CAUTION):
                share, euclidean = accuracy(-inner(gradient, direction) * size * size)
                close = fall <= caution * share and inner(residual, residual) * size * size <= euclidean
                return close or fall <= ROUNDING_FALL or time.perf_counter() > deadline

            done, solved = self.iterate(direction, residual, gradient, curvature.ridge, solved_at, limit)
            self.debt += done * iteration_cost
            if solved or (fresh and (len(self.ladder) == 1 or limit == MOST_ITERATIONS)):
                return direction * size
            if fresh:
                del self.ladder[0]
            self.debt = math.inf

    def iterate(self, direction, residual, gradient, ridge, solved_at, limit):
        """Preconditioned conjugate gradients, in place. Returns the iterations made, and whether to stop there."""
        solve = self.ladder[0].solve
        search = solve(residual)
        norm = inner(residual, search)
        first = norm - inner(gradient, direction)
        done = 0
        while done < limit:
            product = centred(self.rows.hessian_product(search))
            product += ridge * search
            bend = inner(search, product)
            if not (norm > 0 and bend > 0):  # only rounding is left
                return done, True
            done += 1
            direction += (norm / bend) * search
            residual -= (norm / bend) * product
            improved = solve(residual)
            norm, old_norm = inner(residual, improved), norm
            if solved_at(norm / first):
                return done, True
            search *= norm / old_norm
            search += improved
        return done, False
