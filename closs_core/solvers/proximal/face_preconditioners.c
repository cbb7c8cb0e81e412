/* Estimates of the inverse of a subproblem's Hessian on a face: from its diagonal, its class blocks or the whole. */
#include "solvers/proximal/subproblem_state.h"

#define JITTER 1e-14 /* raises a factor's diagonal by more than the rounding of its sums */

/* Factors in place what `fill` writes, with `shifts` added to its diagonal, and with more jitter until that succeeds.
 * Returns the least pivot of any attempt, as a share of its diagonal entry. */
static double factor(SubproblemState *s, int thread, void (*fill)(SubproblemState *, index_t, double *), index_t j,
                     index_t order, const double *shifts, double *out) {
    Blocks face = {.blocks = out, .classes = 1, .columns = order, .width = matrix_stride(order), .ridge = shifts};
    for (face.jitter = JITTER; face.jitter < 1 / JITTER && !s->problem->team->stopped; face.jitter *= 100) {
        fill(s, j, out);
        const double least = LEVEL(cholesky_ops_f64).factor_block(s->problem->team, thread, &face, 0);
        if (least > 0) return face.jitter == JITTER ? least : 0;
    }
    return 0;
}

/* Clears the parts of row i that the factorisation reads, but that lie outside the upper triangle. */
static void clear_margins(double *row, index_t i, index_t order) {
    const index_t from = MAX(0, i - TILE_REACH);
    memset(row + from, 0, (i - from) * sizeof(double));
    memset(row + order, 0, (matrix_stride(order) - order) * sizeof(double));
}

static void list_unknowns(SubproblemState *s) {
    s->order = 0;
    EACH_FEATURE(s->set, f) {
        index_t partner = s->size; /* a place that holds 0 */
        if (f.norm->centred) EACH_COEFFICIENT(f, a) {
                if (s->free[a] && (partner == s->size || s->diagonal[a] < s->diagonal[partner])) partner = a;
            }
        EACH_COEFFICIENT(f, a) {
            if (s->free[a] && a != partner) s->unknowns[s->order] = a, s->partners[s->order++] = partner;
        }
    }
}

static void fill_whole(SubproblemState *s, index_t unused, double *out) {
    (void)unused;
    const index_t stride = matrix_stride(s->order);
    double *column = s->product, *basis = s->move;
    index_t i = 0;
    EACH_FEATURE(s->set, f) {
        for (; i < s->order && s->unknowns[i] < f.first + f.count; i++) {
            const index_t a = s->unknowns[i], partner = s->partners[i];
            double *row = out + i * stride;
            memcpy(column + f.first, matrix_row(s, a) + f.first, (s->size - f.first) * sizeof(double));
            if (partner < s->size) axpy(-1, matrix_row(s, partner) + f.first, column + f.first, s->size - f.first);
            EACH_COEFFICIENT(f, b) basis[b] = (b == a) - (b == partner), column[b] += s->damping[b] * basis[b];
            add_penalty_product(s, f, k, basis, column);
            for (index_t j = i; j < s->order; j++) row[j] = column[s->unknowns[j]] - column[s->partners[j]];
            clear_margins(row, i, s->order);
        }
    }
}

static void count_factor(Subproblem *p, double order) {
    p->factor_terms += order * order * order / 6, p->values_read += 4 * order * order;
}

static void factor_whole(SubproblemState *s) {
    Subproblem *p = s->problem;
    list_unknowns(s);
    clear(s, s->trial);
    const double least = factor(s, ALL_THREADS, fill_whole, 0, s->order, s->trial, p->factors);
    count_factor(p, s->order);
    p->least_pivot = MIN(p->least_pivot, least);
}

static void solve_whole(SubproblemState *s, const double *residual, double *out) {
    double *reduced = s->trial;
    for (index_t i = 0; i < s->order; i++) reduced[i] = residual[s->unknowns[i]] - residual[s->partners[i]];
    s->problem->values_read += (double)s->order * s->order;
    if (s->order > 0)
        LEVEL(cholesky_ops_f64).solve(NULL, s->problem->factors, 1, s->order, matrix_stride(s->order), reduced);
    clear(s, out);
    for (index_t i = 0; i < s->order; i++) out[s->unknowns[i]] = reduced[i], out[s->partners[i]] -= reduced[i];
    out[s->size] = 0;
}

/* A class's unknowns are listed last first, which turns its packed lower triangle into an upper one. */
static void fill_class(SubproblemState *s, index_t j, double *out) {
    const Triangles *triangles = &s->problem->triangles;
    const index_t order = s->orders[j], *unknowns = s->unknowns + triangles->starts[j];
    for (index_t i = 0; i < order; i++, out += matrix_stride(order)) {
        const double *packed = s->problem->blocks + triangles->rows[unknowns[i]];
        for (index_t l = i; l < order; l++) out[l] = packed[triangles->ranks[unknowns[l]]];
        clear_margins(out, i, order);
    }
}

/* Keeps the last factor if the class's face is the same. `move` holds what to add to each coefficient's diagonal. */
static void factor_class(void *context, index_t j, int thread) {
    SubproblemState *s = context;
    const Triangles *triangles = &s->problem->triangles;
    const index_t first = triangles->starts[j];
    index_t order = 0, changes = 0;
    for (index_t t = triangles->starts[j + 1] - 1; t >= first; t--) {
        const index_t a = triangles->members[t];
        changes += s->free[a] != s->factored_face[a];
        if (s->free[a]) s->trial[first + order] = s->move[a], s->unknowns[first + order++] = a;
    }
    s->orders[j] = order;
    if (changes && order)
        factor(s, thread, fill_class, j, order, s->trial + first, s->problem->factors + s->factor_starts[j]);
}

static void factor_classes(SubproblemState *s) {
    const index_t *starts = s->problem->triangles.starts;
    for (index_t j = 0; j < s->set->class_count; j++) {
        const index_t order = starts[j + 1] - starts[j];
        s->factor_starts[j + 1] = s->factor_starts[j] + order * matrix_stride(order);
    }
    EACH_FEATURE(s->set, f) EACH_COEFFICIENT(f, a) s->move[a] = s->damping[a] + f.l2 + s->curvatures[k];
    team_run(s->problem->team, s->set->class_count, factor_class, s);
    for (index_t j = 0; j < s->set->class_count; j++) count_factor(s->problem, s->orders[j]);
}

/* In place, on the class's part of `trial`. */
static void solve_class(void *context, index_t j, int thread) {
    const SubproblemState *s = context;
    const index_t order = s->orders[j];
    const double *factor = s->problem->factors + s->factor_starts[j];
    (void)thread;
    if (order > 0)
        LEVEL(cholesky_ops_f64)
            .solve(NULL, factor, 1, order, matrix_stride(order), s->trial + s->problem->triangles.starts[j]);
}

static void solve_classes(SubproblemState *s, const double *residual, double *out) {
    const index_t m = s->set->class_count, *starts = s->problem->triangles.starts;
    for (index_t j = 0; j < m; j++)
        for (index_t t = starts[j]; t < starts[j] + s->orders[j]; t++) s->trial[t] = residual[s->unknowns[t]];
    team_run(s->problem->team, m, solve_class, s);
    for (index_t j = 0; j < m; j++) s->problem->values_read += (double)s->orders[j] * s->orders[j];
    clear(s, out);
    for (index_t j = 0; j < m; j++)
        for (index_t t = starts[j]; t < starts[j] + s->orders[j]; t++) out[s->unknowns[t]] = s->trial[t];
    EACH_FEATURE(s->set, f) {
        if (s->curvatures[k] > 0) { /* the blocks gave a group's curvature to its own direction too, which has none */
            double pull = 0, radial = f.l2;
            EACH_COEFFICIENT(f, a) pull += s->unit[a] * residual[a], radial += s->unit[a] * s->unit[a] * s->diagonal[a];
            EACH_COEFFICIENT(f, a) out[a] += s->unit[a] * pull * (1 / radial - 1 / (radial + s->curvatures[k]));
        }
        project(s, f, out);
    }
}

static void solve_diagonal(SubproblemState *s, const double *residual, double *out) {
    /* A feature's block is taken as D - k u u', with D diagonal, and inverted on the face by Sherman and Morrison's
     * formula. Weighted centring inverts D on the coefficients that sum to zero. */
    EACH_FEATURE(s->set, f) {
        const double curvature = s->curvatures[k];
        double *inverse = s->trial, *along = s->move, total = 0, mean = 0, mean_unit = 0;
        EACH_COEFFICIENT(f, a) inverse[a] = s->free[a] / (s->diagonal[a] + f.l2 + curvature);
        if (f.norm->centred) {
            EACH_COEFFICIENT(f, a)
            total += inverse[a], mean += inverse[a] * residual[a], mean_unit += inverse[a] * s->unit[a];
            if (total > 0) mean /= total, mean_unit /= total;
        }
        EACH_COEFFICIENT(f, a) out[a] = inverse[a] * (residual[a] - mean);
        if (curvature == 0) continue;
        double pull = 0, rest = 0; /* rest = 1 - k u' inverse(D) u, without cancellation */
        EACH_COEFFICIENT(f, a) {
            along[a] = inverse[a] * (s->unit[a] - mean_unit), pull += s->unit[a] * out[a];
            rest += inverse[a] * s->unit[a] * (s->unit[a] * (s->diagonal[a] + f.l2) + curvature * mean_unit);
        }
        EACH_COEFFICIENT(f, a) out[a] += along[a] * (curvature * pull / rest);
    }
}

void factor_face(SubproblemState *s) {
    Subproblem *p = s->problem;
    const int is_curved =
        s->estimating && s->set->penalty.norm->grouped; /* so that the matrix changes with the point */
    if (p->diagonal || !(is_curved || memcmp(s->free, s->factored_face, s->size * sizeof(double)))) return;
    if (p->matrix)
        factor_whole(s);
    else
        factor_classes(s);
    copy(s, s->free, s->factored_face);
}

void precondition(SubproblemState *s, const double *residual, double *out) {
    (s->problem->matrix ? solve_whole : s->problem->blocks ? solve_classes : solve_diagonal)(s, residual, out);
}
