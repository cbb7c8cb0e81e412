# Approximate inverses of the Newton matrix, from cheap to exact. Costs are in float32 multiply-adds at full rate.

# Of a sampled Hessian, by `whole`. With 12 its spectrum is within about 30% of the true one. Class blocks are rough in
# any case, and gain more from being cheap enough to rebuild at every step.
TERMS_PER_UNKNOWN = {True: 12, False: 4}
TERMS_PER_ROW, TERMS_PER_CLASS = 3, 0.125  # about what a row with curvature contributes: the larger of the two
JITTER = {True: 3e-7, False: 1e-14}  # by `single`: outweighs the rounding of the sums, whatever a column's scale
LEAST_SINGLE_PIVOT = 3e-6  # below this share of its diagonal entry, a float32 pivot is mostly jitter


def centred(weights):
    """In place: weights that sum to zero over the classes."""
    weights -= np.add.reduce(weights, 0) / len(weights)
    return weights


class Diagonal:
    """The Hessian's diagonal. It needs no memory to speak of, and is rebuilt at every step."""

    solver = "newton-cg"

    def __init__(self, rows):
        self.rows = rows

    def bytes_needed(self):
        return 0

    def build_cost(self, single, sampled):
        return 0

    def solve_cost(self, single):
        return 40 * math.prod(self.rows.shape)

    def build(self, curvature, single):
        self.diagonal = curvature.scale * self.rows.hessian_diagonal() + curvature.ridge
        return True

    def solve(self, residual):
        # Weighted centring is the exact inverse on the weights that sum to zero.
        scaled = residual / self.diagonal
        return scaled - (scaled.sum(0) / (1 / self.diagonal).sum(0)) / self.diagonal


class ClassBlocks:
    """One factored block for each class, which leaves out how classes pull on each other."""

    solver, whole = "newton-cg", False

    def __init__(self, rows):
        self.rows, self.cholesky, self.blocks = rows, Cholesky(rows.team), None
        self.classes, self.columns = rows.shape
        self.pairs = self.whole and is_relative(rows.loss)
        self.block_count = self.classes * (self.classes - 1) // 2 if self.pairs else self.classes
        self.count, self.order = (1, (self.classes - 1) * self.columns) if self.whole else rows.shape

    def bytes_needed(self):
        return 8 * (self.block_count * self.columns * padded(self.columns) + self.whole * self.order ** 2)

    def term_cost(self):
        entries = self.rows.row_entries
        return 500 + 30 * entries + (0.6 if entries >= self.columns else 8) * entries ** 2

    def factor_cost(self):
        return self.count * (self.order ** 3 / 5 + 40 * self.order ** 2)

    def terms(self):
        """How many terms to sample: enough for the unknowns, or as many as cost a part of the other work."""
        rows = self.rows
        affordable = 2e6 + self.factor_cost() / 4 + rows.count * self.classes * (rows.row_entries + 30)
        return max(TERMS_PER_UNKNOWN[self.whole] * self.classes * self.columns, affordable / self.term_cost())

    def build_cost(self, single, sampled):
        per_row = min(self.block_count, max(TERMS_PER_ROW, TERMS_PER_CLASS * self.classes))
        terms = min(self.terms(), sampled * per_row)
        sampling = 40 * self.rows.count * self.classes
        return (self.factor_cost() + terms * self.term_cost()) * (1 if single else 2) + sampling

    def solve_cost(self, single):
        return self.count * self.order ** 2 * 12 * (1 if single else 2)

    def build(self, curvature, single):
        """False if float32 is too coarse."""
        jitter = JITTER[single]
        while jitter < 1:
            importance = curvature.importance * (self.terms() * curvature.sparsity)
            self.blocks = self.rows.hessian_blocks(
                importance, curvature.scale, curvature.seed + 1, single, self.pairs, self.blocks
            )
            least = self.cholesky.factor(self.blocks, self.classes, curvature.ridge, jitter, self.pairs, self.whole)
            if single or least > 0:
                return not single or least > LEAST_SINGLE_PIVOT
            jitter *= 100
        raise FloatingPointError("the Hessian overflows")

    def solve(self, residual):
        return np.asarray(centred(self.cholesky.solve(residual)), order=self.rows.order)


class Whole(ClassBlocks):
    """The Cholesky factor of the whole matrix, on the classes but the last."""

    solver, whole = "newton-cholesky", True

    def solve(self, residual):
        out = np.zeros(residual.shape, order=self.rows.order)
        if self.pairs:
            out[:-1] = self.cholesky.solve(residual[:-1])
            return centred(out)
        out[:-1] = self.cholesky.solve(residual[:-1] - residual[-1])
        out[-1] = -out.sum(0)
        return out
