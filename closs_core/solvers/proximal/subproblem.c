/* Proximal steps find the face of the penalty on which the solution lies, and Newton steps solve on it (Bareilles,
 * Iutzeler and Malick 2023). A Newton step that leaves the face is projected back onto it (More and Toraldo 1991).
 *
 * Given an estimate of the Hessian as a matrix, it first solves with that, by coordinate descent and Cholesky factors.
 * Products with the Hessian itself then only refine the solution. */
#include "solvers/proximal/subproblem_state.h"

#define ESTIMATE_FORCING 1e-2 /* of the forcing term: products with the matrix are cheap, so it is solved further */
#define FACE_FORCING 0.03 /* of its squared residual, where a solve on one face stops, since the face may be wrong */
#define FACE_SHARE 0.7    /* of the tolerance, for that residual; the rest is for the coefficients off the face */
#define ON_FACE_SHARE 0.5 /* of the squared residual: with less on the face, a proximal step changes the face */
#define MAX_DAMPING_ERROR 4 /* the damping term's gradient, in multiples of the limits, for a step to certify the fit */
#define DAMPING_SLACK 3     /* a step with more may leave a residual of this many times that gradient */
#define SUFFICIENT_DECREASE 0.01 /* Armijo's constant */
#define BACKTRACKING 3           /* divides a step that fails */
#define ROUNDING 1e-15           /* of the terms that make up a change of the model */
#define PROJECTED_SHARE 0.5      /* of a Newton step's gain: if its projection keeps less, the step takes turns */
#define DEPENDENT 1e-12          /* a constraint is implied by the others if this share of its pivot is left */
enum { MAX_TURNS = 128 };        /* on one factor */
/* Safeguards. The next Newton step goes on from wherever they stop. */
enum { MAX_ROUNDS = 200, MAX_TRIALS = 30, MAX_SWEEPS = 30 };

static double inner(const SubproblemState *s, const double *a, const double *b) {
    return dot(a, b, round_up(s->size, PAD));
}

/* out = the model's Hessian, damping included, times `vector` */
static void multiply(SubproblemState *s, const double *vector, double *out) {
    Subproblem *p = s->problem;
    if (s->estimating) {
        clear(s, out);
        for (index_t a = 0; a < s->size; a++)
            if (vector[a] != 0) axpy(vector[a], matrix_row(s, a), out, s->size), p->values_read += (double)s->size;
        s->stopped |= team_stopped(p->team, 0);
    } else {
        s->stopped |= p->multiply(p->context, vector, out);
        s->stopped |= ++p->products >= p->tolerance.products;
    }
    for (index_t a = 0; a < s->size; a++) out[a] += s->damping[a] * vector[a];
}

/* How many of a feature's coefficients must take a proximal step together. */
INLINE int block_size(Feature f) { return f.norm->separable ? 1 : f.count; }

/* Fills the block of `trial` that starts at `a` with its proximal gradient step. */
INLINE void step_block(SubproblemState *s, Feature f, index_t a, double metric) {
    const double inverse = 1 / (metric + f.l2);
    for (index_t b = a; b < a + block_size(f); b++) s->trial[b] = (metric * s->x[b] - s->r[b]) * inverse;
    f.norm->shrink(block_size(f), s->trial + a, f.l1 * inverse, s->work);
}

static void step_all_blocks(SubproblemState *s, double lipschitz) {
    EACH_FEATURE(s->set, f) {
        for (index_t a = f.first; a < f.first + f.count; a += block_size(f))
            step_block(s, f, a, lipschitz * s->metric[a]);
    }
    for (index_t a = 0; a < s->size; a++) s->move[a] = s->trial[a] - s->x[a];
}

static void set_metric(SubproblemState *s) {
    const Subproblem *p = s->problem;
    for (index_t a = 0; a < s->size; a++)
        s->diagonal[a] = (p->matrix   ? matrix_row(s, a)[a]
                          : p->blocks ? p->blocks[p->triangles.rows[a] + p->triangles.ranks[a]]
                                      : p->diagonal[a]) +
                         s->damping[a];
    EACH_FEATURE(s->set, f) {
        double largest = 0;
        EACH_COEFFICIENT(f, a) { /* Gershgorin's bound on the block, so that coordinate descent cannot overshoot */
            double sum = s->metric[a] = s->diagonal[a];
            if (p->matrix && !f.norm->separable) EACH_COEFFICIENT(f, b) sum += b == a ? 0 : fabs(matrix_row(s, a)[b]);
            largest = MAX(largest, sum);
        }
        if (!f.norm->separable) EACH_COEFFICIENT(f, a) s->metric[a] = largest;
    }
}

static double squared_norm(const SubproblemState *s, const double *residual) {
    double sum = 0;
    for (index_t a = 0; a < s->size; a++) sum += residual[a] * residual[a] / s->metric[a];
    return sum;
}

/* The size of an error in the gradient, as a multiple of the looser of the tolerance's two limits. */
static double over_limits(const SubproblemState *s, const double *error) {
    const SubproblemTolerance *tolerance = &s->problem->tolerance;
    const index_t penalised = s->set->starts[s->set->features - s->set->intercept];
    double largest = 0, squares = 0;
    for (index_t a = 0; a < s->size; a++) {
        const double entry = fabs(error[a]) * (a < penalised ? 1 : tolerance->intercept_unit);
        largest = MAX(largest, entry), squares += entry * entry;
    }
    largest /= tolerance->largest;
    return tolerance->squares > 0 ? MIN(largest, sqrt(squares / tolerance->squares)) : largest;
}

/* That of the damping's pull at x, or if `moved` at the end of the direction. */
static double damping_error(SubproblemState *s, int moved) {
    for (index_t a = 0; a < s->size; a++)
        s->work[a] = s->damping[a] * (s->x[a] + moved * s->direction[a] - s->problem->start[a]);
    return over_limits(s, s->work);
}

/* Whether the residual is small enough, at x or, given the Newton decrement of the direction, at its end. */
static int is_small(SubproblemState *s, double decrement) {
    const double share = decrement > 0 ? FACE_SHARE : 1;
    if (squared_norm(s, s->residual) > share * share * s->target) return 0;
    if (s->estimating || s->decrease + decrement / 2 >= s->problem->tolerance.certifying) return 1;
    const double hidden = damping_error(s, decrement > 0);
    return over_limits(s, s->residual) <= share * (hidden > MAX_DAMPING_ERROR ? DAMPING_SLACK * hidden : 1);
}

/* The gradient mapping, which is 0 only at the solution. */
static void find_residual(SubproblemState *s) {
    step_all_blocks(s, 1);
    EACH_FEATURE(s->set, f) EACH_COEFFICIENT(f, a) s->residual[a] = (s->metric[a] + f.l2) * s->move[a];
}

/* The fall of the penalty from x to `to`. */
static double penalty_decrease(const SubproblemState *s, const double *from, const double *to) {
    double sum = 0;
    EACH_FEATURE(s->set, f) {
        sum -= f.l1 * f.norm->change(f.count, from + f.first, to + f.first);
        if (f.l2 > 0) EACH_COEFFICIENT(f, a) sum -= f.l2 / 2 * (to[a] - from[a]) * (to[a] + from[a]);
    }
    return sum;
}

/* The fall of the model from x to `trial`, given `move` and its `product`. */
static double trial_decrease(const SubproblemState *s) {
    return penalty_decrease(s, s->x, s->trial) - inner(s, s->r, s->move) - inner(s, s->move, s->product) / 2;
}

static void accept_trial(SubproblemState *s, double decrease) {
    copy(s, s->trial, s->x);
    axpy(1, s->product, s->r, s->size);
    s->decrease += decrease;
}

/* With backtracking on the Lipschitz constant (Beck and Teboulle 2009). */
static void proximal_gradient_step(SubproblemState *s) {
    while (!s->stopped) {
        step_all_blocks(s, s->lipschitz);
        multiply(s, s->move, s->product);
        double length = 0;
        for (index_t a = 0; a < s->size; a++) length += s->metric[a] * s->move[a] * s->move[a];
        if (!(length > 0)) return;
        const double curvature = inner(s, s->move, s->product) / length, tried = s->lipschitz;
        s->lipschitz = MAX(curvature, 1);
        if (curvature <= 1.5 * tried) { /* anything under twice is a descent */
            accept_trial(s, trial_decrease(s));
            return;
        }
    }
}

/* Cyclic sweeps, until one leaves the zeros as they were. */
static void coordinate_descent(SubproblemState *s) {
    for (int sweep = 0, changes = 1; changes > 0 && sweep < MAX_SWEEPS && !team_stopped(s->problem->team, 0); sweep++) {
        changes = 0;
        EACH_FEATURE(s->set, f) {
            for (index_t first = f.first; first < f.first + f.count; first += block_size(f)) {
                step_block(s, f, first, s->metric[first]);
                for (index_t a = first; a < first + block_size(f); a++) {
                    const double move = s->trial[a] - s->x[a];
                    if (move == 0) continue;
                    changes += s->trial[a] * s->x[a] <= 0 && !f.norm->grouped;
                    changes += f.norm->grouped && (s->trial[a] == 0 || s->x[a] == 0);
                    axpy(move, matrix_row(s, a), s->r, s->size);
                    s->problem->values_read += (double)s->size;
                    s->r[a] += move * s->damping[a], s->x[a] = s->trial[a];
                }
            }
        }
    }
}

/* The loss does not see a number added to all of a feature's coefficients, so the Hessian is singular that way. The
 * damping's centre moves with them, to where the gradient has no part that way. */
static void translate_features(SubproblemState *s) {
    if (!s->set->penalty.norm->translate) return;
    copy(s, s->x, s->trial);
    EACH_FEATURE(s->set, f) {
        if (!f.norm->translate || f.count < s->set->class_count) continue;
        f.norm->translate(f.count, s->x + f.first, f.l1, f.l2, s->work);
        subtract_mean(f.count, s->r + f.first);
    }
    s->decrease += penalty_decrease(s, s->trial, s->x);
}

/* Finds the face of x, and sets `residual` to minus the model's gradient on it. */
static void find_face(SubproblemState *s) {
    EACH_FEATURE(s->set, f) {
        s->curvatures[k] = f.l1 * f.norm->derive(f.count, s->x + f.first, s->unit + f.first);
        EACH_COEFFICIENT(f, a) {
            s->free[a] = f.norm->grouped ? f.l1 == 0 || s->curvatures[k] > 0 : s->x[a] != 0;
            s->residual[a] = -(s->r[a] + f.l1 * s->unit[a] + f.l2 * s->x[a]);
        }
        project(s, f, s->residual);
    }
}

/* Preconditioned conjugate gradients on the face. Sets `direction` and its product, and returns the Newton decrement.
 */
static double solve_on_face(SubproblemState *s) {
    clear(s, s->direction), clear(s, s->direction_product);
    precondition(s, s->residual, s->search);
    double norm = inner(s, s->residual, s->search), decrement = 0;
    const double enough = FACE_FORCING * norm;
    while (norm > 0 && !s->stopped) {
        double *full = s->preconditioned;
        multiply(s, s->search, s->product);
        copy(s, s->product, full);
        EACH_FEATURE(s->set, f) add_penalty_product(s, f, k, s->search, full), project(s, f, full);
        const double curvature = inner(s, s->search, full), step = norm / curvature;
        if (!(curvature > 0)) break; /* only rounding is left */
        axpy(step, s->search, s->direction, s->size), axpy(step, s->product, s->direction_product, s->size);
        axpy(-step, full, s->residual, s->size);
        decrement += step * norm;
        if (s->estimating || is_small(s, decrement)) break;
        precondition(s, s->residual, s->preconditioned);
        const double old_norm = norm;
        norm = inner(s, s->residual, s->preconditioned);
        if (norm <= enough) break;
        for (index_t a = 0; a < s->size; a++) s->search[a] = s->preconditioned[a] + norm / old_norm * s->search[a];
    }
    return decrement;
}

/* Sets `trial` to the point `step` along the direction, projected onto the face. Returns how many features that moved.
 */
static index_t try_step(SubproblemState *s, double step) {
    index_t clipped = 0;
    for (index_t a = 0; a < s->size; a++) s->trial[a] = s->search[a] = s->x[a] + step * s->direction[a];
    EACH_FEATURE(s->set, f) clipped += f.norm->clip(f.count, s->x + f.first, s->trial + f.first);
    for (index_t a = 0; a < s->size; a++) s->move[a] = s->trial[a] - s->x[a], s->search[a] = s->trial[a] - s->search[a];
    if (clipped)
        multiply(s, s->search, s->product);
    else
        clear(s, s->product);
    axpy(step, s->direction_product, s->product, s->size);
    return clipped;
}

/* The coefficient that first reaches 0 on the way from x + direction along `rest`, and the share of `rest` until then.
 * It is -1 if none does. */
static index_t first_to_vanish(const SubproblemState *s, const double *rest, double *share) {
    index_t first = -1;
    *share = 1;
    for (index_t a = 0; a < s->set->starts[s->set->features - s->set->intercept]; a++) {
        const double reached = s->x[a] + s->direction[a];
        if (s->x[a] * rest[a] < 0 && -reached / rest[a] < *share) first = a, *share = MAX(-reached / rest[a], 0);
    }
    return first;
}

/* The primal active-set method (Nocedal and Wright 2006, section 16.5), for faces on which columns are nearly dependent:
 * setting a coefficient to 0 there is harmless only if the others make up for it. It follows the direction until a
 * coefficient reaches 0, holds that one, and turns towards the minimiser on the smaller face. The factor's inverse P
 * loses a term z z' for each coefficient held, so a turn costs one solve. */
static void turn_direction(SubproblemState *s) {
    const index_t length = round_up(s->size + 1, PAD);
    double *rest = s->search, *unit = s->preconditioned, share;
    copy(s, s->direction, rest), clear(s, s->direction);
    for (int turns = 0;; turns++) {
        const index_t a = first_to_vanish(s, rest, &share);
        for (index_t b = 0; b < s->size; b++) s->direction[b] += share * rest[b], rest[b] *= 1 - share;
        if (a < 0) break;
        s->direction[a] = -s->x[a];
        if (turns == MAX_TURNS || team_stopped(s->problem->team, 0)) break;
        double *z = s->turns + turns * length;
        clear(s, unit), unit[a] = 1;
        precondition(s, unit, z);
        const double unconstrained = z[a];
        for (const double *earlier = s->turns; earlier < z; earlier += length) axpy(-earlier[a], earlier, z, s->size);
        if (z[a] > DEPENDENT * unconstrained) {
            const double scale = 1 / sqrt(z[a]);
            for (index_t b = 0; b < s->size; b++) z[b] *= scale;
            axpy(-rest[a] / z[a], z, rest, s->size);
        } else { /* a sum of zero holds it already */
            clear(s, z);
        }
        for (index_t b = 0; b < s->size; b++) rest[b] *= b != a && s->direction[b] != -s->x[b];
    }
    multiply(s, s->direction, s->direction_product);
}

/* Takes the whole step if its projection keeps enough of the gain, or else tries it with turns. */
static int take_whole_step(SubproblemState *s, double decrement) {
    if (try_step(s, 1) && trial_decrease(s) < PROJECTED_SHARE * decrement / 2) {
        copy(s, s->direction, s->saved), copy(s, s->direction_product, s->saved_product);
        turn_direction(s);
        try_step(s, 1);
        copy(s, s->saved, s->direction), copy(s, s->saved_product, s->direction_product);
    }
    const double decrease = trial_decrease(s);
    if (decrease > 0) accept_trial(s, decrease);
    return decrease > 0;
}

/* Shortens the step until the model falls by more than it would at the face's edge. Returns the step, or 0 on failure.
 */
static double projected_search(SubproblemState *s, double decrement) {
    if (s->turns && take_whole_step(s, decrement)) return 1;
    double edge = 1, rounding = 0;
    EACH_FEATURE(s->set, f) edge = MIN(edge, f.norm->reach(f.count, s->x + f.first, s->direction + f.first));
    for (index_t a = 0; a < s->size; a++) rounding += ROUNDING * fabs(s->r[a] * s->x[a]);
    double step = 1;
    for (int trials = 0; trials < MAX_TRIALS; trials++) {
        try_step(s, step);
        const double decrease = trial_decrease(s);
        const double share =
            step > edge ? MAX(edge - edge * edge / 2, SUFFICIENT_DECREASE * step) : SUFFICIENT_DECREASE * step;
        if (decrease >= share * decrement - rounding) {
            accept_trial(s, decrease);
            return step;
        }
        const int beyond = step > edge;
        step = beyond && (step / BACKTRACKING < edge || trials == MAX_TRIALS / 2 || s->stopped) ? edge
                                                                                                 : step / BACKTRACKING;
    }
    return 0;
}

static int minimise(SubproblemState *s) {
    double step = 1;
    for (int round = 0; round < MAX_ROUNDS && !s->stopped && !team_stopped(s->problem->team, 0); round++) {
        translate_features(s);
        find_residual(s);
        if (is_small(s, 0)) return 1;
        /* Stay on the face while most of the residual lies on it (Dostal 1997). */
        const double whole = squared_norm(s, s->residual);
        find_face(s);
        if (s->estimating || step == 0 || squared_norm(s, s->residual) < ON_FACE_SHARE * whole) {
            if (s->estimating)
                coordinate_descent(s);
            else
                proximal_gradient_step(s);
            translate_features(s);
            find_face(s);
        }
        factor_face(s);
        const double decrement = solve_on_face(s);
        step = decrement > 0 ? projected_search(s, decrement) : 0;
    }
    return 0;
}

/* Solves with the matrix, and then gives the model its true Hessian. */
static void start_from_estimate(SubproblemState *s) {
    const Subproblem *p = s->problem;
    const double target = s->target;
    s->estimating = 1, s->target *= ESTIMATE_FORCING;
    minimise(s);
    s->estimating = 0, s->target = target;
    copy(s, s->x, s->trial), copy(s, p->start, s->x), copy(s, p->gradient, s->r);
    for (index_t a = 0; a < s->size; a++) s->move[a] = s->trial[a] - s->x[a];
    multiply(s, s->move, s->product);
    s->decrease = 0;
    const double decrease = trial_decrease(s);
    if (decrease > 0) accept_trial(s, decrease);
}

static void set_damping(SubproblemState *s) {
    const Subproblem *p = s->problem;
    copy(s, p->ridge, s->damping);
    set_metric(s);
    find_residual(s);
    copy(s, s->residual, s->search);
    find_face(s);
    for (index_t a = 0; a < s->size; a++)
        s->damping[a] +=
            p->diagonal_share * s->diagonal[a] + p->sensitivity[a] * fabs(s->free[a] ? s->residual[a] : s->search[a]);
    set_metric(s);
}

static void solve(SubproblemState *s) {
    Subproblem *p = s->problem;
    copy(s, p->start, s->x), copy(s, p->gradient, s->r);
    set_damping(s);
    find_residual(s);
    s->target = p->tolerance.forcing * squared_norm(s, s->residual);
    if (p->matrix) start_from_estimate(s);
    p->solved = minimise(s);
    find_residual(s);
    p->certifies = MAX(damping_error(s, 0), over_limits(s, s->residual)) <= MAX_DAMPING_ERROR;
    p->penalty_change = -penalty_decrease(s, p->start, s->x);
    copy(s, s->x, p->solution);
}

void LEVEL(solve_subproblem)(Subproblem *p) {
    SubproblemState s = {.problem = p, .set = &p->set, .size = p->set.size, .lipschitz = 2};
    double **vectors[] = {&s.x,
                          &s.r,
                          &s.damping,
                          &s.diagonal,
                          &s.metric,
                          &s.free,
                          &s.unit,
                          &s.curvatures,
                          &s.factored_face,
                          &s.direction,
                          &s.direction_product,
                          &s.saved,
                          &s.saved_product,
                          &s.residual,
                          &s.search,
                          &s.preconditioned,
                          &s.trial,
                          &s.move,
                          &s.product,
                          &s.work};
    index_t **lists[] = {&s.unknowns, &s.partners, &s.orders, &s.factor_starts};
    const index_t vector_count = sizeof vectors / sizeof *vectors, list_count = sizeof lists / sizeof *lists;
    const index_t length = round_up(MAX(s.size, p->set.class_count) + 1, PAD);
    double *numbers = calloc(vector_count * length, sizeof(double));
    index_t *indices = calloc(list_count * length, sizeof(index_t));
    const int may_turn = p->matrix && !p->set.penalty.norm->grouped;
    s.turns = may_turn ? calloc(MAX_TURNS * length, sizeof(double)) : NULL;
    p->products = 0, p->factor_terms = p->values_read = 0, p->least_pivot = 1;
    if (numbers && indices && (s.turns || !may_turn)) {
        for (index_t v = 0; v < vector_count; v++) *vectors[v] = numbers + v * length;
        for (index_t v = 0; v < list_count; v++) *lists[v] = indices + v * length;
        solve(&s);
    } else {
        team_stop(p->team, OUT_OF_MEMORY);
    }
    free(numbers), free(indices), free(s.turns);
}
