#include "solvers/ascent/momentum.h"
#include "runtime/vector.h"

enum { MAX_TASKS = 64, RUN = 512 /* terms summed in the arrays' own precision */ };

typedef struct {
    Iterates x;
    real momentum, along, away;
    index_t tasks;
    MomentumTotals totals[MAX_TASKS];
} Step;

static void extrapolate_part(void *context, index_t task, int thread) {
    Step *s = context;
    real *current = s->x.current, *centre = s->x.centre, *previous = s->x.previous;
    const real momentum = s->momentum, along = s->along, away = s->away;
    const index_t end = s->x.size / PAD * (task + 1) / s->tasks * PAD;
    MomentumTotals totals = {0};
    (void)thread;
    for (index_t first = s->x.size / PAD * task / s->tasks * PAD; first < end; first += RUN) {
        vreal squares = {0}, distances = {0};
        for (index_t k = first; k < MIN(end, first + RUN); k += REAL_LANES) {
            const vreal b = REAL_AT(current + k), step = b - REAL_AT(previous + k), offset = b - REAL_AT(centre + k);
            squares += b * b, distances += offset * offset;
            REAL_AT(previous + k) = b, REAL_AT(centre + k) = b + momentum * step;
            REAL_AT(current + k) = b + along * step + away * offset;
        }
        for (int l = 0; l < REAL_LANES; l++) totals.current += squares[l], totals.from_centre += distances[l];
    }
    s->totals[task] = totals;
}

MomentumTotals TYPED(extrapolate)(Team *team, Iterates x, double momentum, double along, double away) {
    Step s = {.x = x,
              .momentum = (real)momentum,
              .along = (real)along,
              .away = (real)away,
              .tasks = team_parts(10.0 * x.size, MAX_TASKS)};
    team_run(team, s.tasks, extrapolate_part, &s);
    MomentumTotals sum = {0};
    for (const MomentumTotals *part = s.totals; part < s.totals + s.tasks; part++)
        sum.current += part->current, sum.from_centre += part->from_centre;
    return sum;
}
