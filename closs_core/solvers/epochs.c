#include "solvers/row_step.h"

/* Steps taken together gain less than each would alone, by the sum of the inner products of their changes to B. Batches
 * shrink when that overlap passes this share of the gain, and otherwise grow. */
#define MOST_OVERLAP 0.25
#define BATCH_SHRINKING 0.8
#define BATCH_GROWTH 1.04
#define CEILING_GROWTH 1.002 /* slow, since one batch that overshoots can undo many that did not */

/* Multiply-adds in a batch, below which one thread is done sooner than two. */
#define SHARED_WORK 1e4

#define ROW_WORK 10.0 /* what a visit to a row costs beside its classes, in classes */

typedef struct {
    Stepper stepper;
    char line[CACHE_LINE]; /* keeps the sums of two tasks apart */
} Group;

typedef struct {
    const Epochs *epochs;
    Batch batch;
    ptrdiff_t offset; /* of the coefficients to score by, from the slices' own */
    index_t *rows;
    ClassList *lists;

    /* The changes that the last steps made, which the slices have yet to apply. */
    index_t changed_count;
    ClassList *changed;
    int32_t *moved;
    real *amounts;

    Group groups[MOST_SLICES];
    double norm_changes[MOST_SLICES][CACHE_LINE / sizeof(double)];
} Run;

static void update_and_score(void *context, index_t slice, int thread) {
    Run *run = context;
    const Epochs *e = run->epochs;
    Slice own = e->slices[slice];
    (void)thread;
    own.coefficients = (char *)own.coefficients + run->offset;
    *run->norm_changes[slice] = e->ops->update(e->design, &own, run->changed_count, run->changed, run->amounts);
    if (run->batch.count) e->ops->scores(e->design, &own, &run->batch);
}

/* out = the sum of the slices' partial scores for row i of the batch, padded to whole vectors */
INLINE void add_slices(const Epochs *e, index_t i, int count, double *out) {
    for (int j = 0; j < count; j += LANES) {
        narrow_real sum = {0};
        for (index_t s = 0; s < e->slice_count; s++)
            sum += *(const narrow_real *)((const real *)e->slices[s].scores + i * e->slices->stride + j);
        AT(out + j) = __builtin_convertvector(sum, vec);
    }
}

/* Rows come in random order, so each would start with a chain of cache misses. */
INLINE void prefetch_step(const Run *run, index_t near, index_t far) {
    const Epochs *e = run->epochs;
    const index_t m = e->design->classes, row = run->rows[near], later = run->rows[far];
    __builtin_prefetch(e->labels + later), __builtin_prefetch(e->weights + later), __builtin_prefetch(e->norms + later);
    __builtin_prefetch(list_of(e, later), 1);
    ClassList list = list_of(e, row);
    for (index_t j = 0; list[0] == UNLISTED && j < MIN(m, 256); j += PAD)
        __builtin_prefetch(e->multipliers + row * m + j, 1);
    for (int t = 1; t < list[0]; t++) __builtin_prefetch(e->multipliers + row * m + list[t], 1);
    for (index_t s = 0; s < e->slice_count; s++)
        for (index_t j = 0; j < (run->lists[near] ? 1 : MIN(m, 256)); j += CACHE_LINE / sizeof(real))
            __builtin_prefetch((const real *)e->slices[s].scores + near * e->slices->stride + j);
}

static void step_group(void *context, index_t group, int thread) {
    Run *run = context;
    const Epochs *e = run->epochs;
    const index_t m = e->design->classes, count = run->batch.count;
    const index_t first = count * group / e->slice_count, end = count * (group + 1) / e->slice_count;
    Stepper *s = &run->groups[group].stepper;
    (void)thread;
    memcpy(s->intercepts, e->intercepts, m * sizeof(double));
    s->gain = s->own_terms = s->score_terms = 0;
    for (index_t i = first; i < end; i++) {
        prefetch_step(run, MIN(i + 2, end - 1), MIN(i + 6, end - 1));
        ClassList list = run->lists[i];
        int32_t *moved = run->moved + i * e->list_stride;
        real *amounts = run->amounts + i * e->slices->stride;
        add_slices(e, i, list ? list[0] : m, s->scores);
        run->changed[i] = moved;
        s->gain += e->gains[run->rows[i]] = list ? step_listed(s, run->rows[i], list, moved, amounts)
                                                 : step_scored(s, run->rows[i], moved, amounts, run->changed + i);
    }
}

/* Makes the next batch from the start of `rows`, with the unlisted ones first. Returns its multiply-adds. */
static double next_batch(Run *run, const index_t *rows, index_t left, index_t most, int full) {
    const Epochs *e = run->epochs;
    const Slice *slice = e->slices;
    index_t count = 0, entries = 0, unlisted = 0, classes = 0;
    for (; count < MIN(left, most); count++) {
        __builtin_prefetch(list_of(e, rows[MIN(count + 8, left - 1)]));
        if (slice->entries) __builtin_prefetch(slice->entries + rows[MIN(count + 8, left - 1)] * slice->entries_step);
        const index_t *span = slice->entries ? slice->entries + rows[count] * slice->entries_step : NULL;
        const index_t length = span ? span[e->slice_count] - span[0] : e->design->matrix.columns;
        if (span && entries + length > e->most_entries) break;
        ClassList list = list_of(e, rows[count]);
        entries += length, run->rows[count] = rows[count], run->lists[count] = list;
        if (!full && list[0] != UNLISTED) {
            classes += list[0] * REAL_LANES;
            continue;
        }
        run->rows[count] = run->rows[unlisted], run->lists[count] = run->lists[unlisted];
        run->rows[unlisted] = rows[count], run->lists[unlisted++] = NULL, classes += slice->stride;
    }
    run->batch =
        (Batch){count, unlisted, run->rows, run->lists, count < left ? rows + count : run->rows, MAX(left - count, 1)};
    return (double)classes * ((double)entries / MAX(count, 1) + 10);
}

/* Adds the groups' moves to the intercepts. Returns the overlap of those moves. */
static double move_intercepts(const Run *run, double step) {
    const Epochs *e = run->epochs;
    double overlap = 0;
    for (index_t j = 0; step > 0 && j < e->design->classes; j++) {
        double total = 0;
        for (index_t g = 0; g < e->slice_count; g++) {
            const double move = run->groups[g].stepper.intercepts[j] - e->intercepts[j];
            overlap += move * total, total += move;
        }
        e->intercepts[j] += total;
    }
    return step > 0 ? overlap / step : 0;
}

static void *take(char **memory, size_t bytes) {
    return (*memory += round_up(bytes, CACHE_LINE)) - round_up(bytes, CACHE_LINE);
}

static int begin(Run *run, const Epochs *e, EpochSettings settings) {
    const index_t rows = e->most_rows, stride = e->slices->stride, size = round_up(e->design->classes + 2, PAD);
    const size_t row_bytes = 3 * sizeof(index_t) + e->list_stride * sizeof(int32_t) + stride * sizeof(real);
    const size_t group_bytes = STEPPER_ARRAYS * size * sizeof(double);
    char *memory = team_memory(e->team, rows * row_bytes + e->slice_count * group_bytes + 6 * CACHE_LINE);
    if (!memory) return 0;
    *run = (Run){.epochs = e};
    run->rows = take(&memory, rows * sizeof(index_t)), run->lists = take(&memory, rows * sizeof(ClassList));
    run->changed = take(&memory, rows * sizeof(ClassList));
    run->moved = take(&memory, rows * e->list_stride * sizeof(int32_t));
    run->amounts = take(&memory, rows * stride * sizeof(real));
    for (index_t g = 0; g < e->slice_count; g++) {
        double *at = memset(take(&memory, group_bytes), 0, group_bytes);
        run->groups[g].stepper = (Stepper){.epochs = e,
                                           .settings = settings,
                                           .intercepts = at,
                                           .scores = at + size,
                                           .z = at + 2 * size,
                                           .omega = at + 3 * size,
                                           .old = at + 4 * size,
                                           .work = at + 5 * size,
                                           .candidates = (int32_t *)(at + 8 * size)};
    }
    return 1;
}

static void shuffle(index_t *rows, index_t count, uint64_t *seed) {
    for (index_t i = count - 1; i > 0; i--) {
        const index_t other = (index_t)(uniform(seed) * (double)(i + 1)), row = rows[i];
        rows[i] = rows[other], rows[other] = row;
    }
}

static void resize(BatchSize *size, double overlap, double gain, index_t most_rows) {
    size->ceiling = MIN(overlap > gain ? size->rows / 2 : size->ceiling * CEILING_GROWTH, most_rows);
    size->rows *= overlap > MOST_OVERLAP * gain ? BATCH_SHRINKING : BATCH_GROWTH;
    size->ceiling = MAX(size->ceiling, 1), size->rows = MAX(MIN(size->rows, size->ceiling), 1);
}

/* Visits the active rows in random order. Returns the gain. */
static double run_epoch(Epochs *e, Run *run, int full) {
    double total_gain = 0, gain = 0, overlap = 0;
    shuffle(e->active, e->active_count, &e->seed);
    run->changed_count = 0;
    BatchSize *size = e->sizes + full;
    for (index_t done = 0;; done += run->batch.count) {
        const double work = next_batch(run, e->active + done, e->active_count - done, (index_t)size->rows, full);
        Team *team = work > SHARED_WORK ? e->team : NULL;
        team_run(team, e->slice_count, update_and_score, run);
        for (index_t s = 0; s < e->slice_count; s++) overlap += *run->norm_changes[s];
        if (done > 0) resize(size, overlap, gain, e->most_rows);
        if (run->batch.count == 0 || team_stopped(e->team, 0)) return total_gain;

        team_run(team, e->slice_count, step_group, run);
        run->changed_count = run->batch.count;
        gain = 0, overlap = move_intercepts(run, run->groups->stepper.settings.intercept_step);
        for (index_t g = 0; g < e->slice_count; g++) {
            const Stepper *s = &run->groups[g].stepper;
            gain += s->gain, overlap -= s->score_terms + e->ops->counts_own_terms * s->own_terms;
        }
        total_gain += gain;
    }
}

/* Drops the rows that gained too little, or have no active class. Returns the work of an epoch over the others. */
static double shrink(Epochs *e, double least_gain) {
    const int m = e->design->classes;
    index_t kept = 0;
    double work = 0;
    for (index_t i = 0; i < e->active_count; i++) {
        const index_t row = e->active[i];
        if (!(e->gains[row] > least_gain) || list_of(e, row)[0] == 1) continue;
        e->active[kept++] = row, work += ROW_WORK + (list_of(e, row)[0] == UNLISTED ? m : list_of(e, row)[0]);
    }
    e->active_count = kept;
    return work;
}

static double run_round(Epochs *e, EpochSettings settings) {
    Run run;
    if (!begin(&run, e, settings)) return 0;
    e->active_count = 0;
    for (index_t row = 0; row < e->design->matrix.rows; row++)
        e->active[e->active_count] = row, e->active_count += e->weights[row] > 0;
    const double full_work = (double)e->active_count * (ROW_WORK + e->design->classes),
                 first_gain = run_epoch(e, &run, 1);
    double work = 0;
    for (double gain = first_gain; gain > settings.reduction * first_gain && !e->team->stopped;) {
        const double next_work = shrink(e, settings.least_share * gain / e->active_count) / full_work;
        if (next_work == 0 || work + next_work > settings.effort) break;
        gain = run_epoch(e, &run, 0), work += next_work;
    }
    return 1 + work;
}

static void list_classes(Epochs *e) {
    for (index_t row = 0; row < e->design->matrix.rows; row++) {
        double *held = e->multipliers + row * e->design->classes;
        if (held[e->labels[row]] != 0) held[e->labels[row]] = 0;
        relist(e, row, held);
    }
}

static void scores(const Epochs *e, ptrdiff_t offset, const index_t *rows, index_t count, double *out) {
    Run run;
    if (!begin(&run, e, (EpochSettings){0})) return;
    run.offset = offset;
    double *sums = run.groups->stepper.scores;
    for (index_t done = 0; done < count && !e->team->stopped; done += run.batch.count) {
        next_batch(&run, rows + done, count - done, e->most_rows, 1);
        team_run(e->team, e->slice_count, update_and_score, &run);
        for (index_t i = 0; i < run.batch.count; i++) {
            add_slices(e, i, e->design->classes, sums);
            for (index_t j = 0; j < e->design->classes; j++) out[(done + i) * e->design->classes + j] = sums[j];
        }
    }
}

const EpochOps TYPED(epoch_ops) = {list_classes, run_round, scores};
