#define SHORT_VECTORS
#include "solvers/ascent/row_step.h"

/* Steps taken together gain less than each would alone, by the sum of the inner products of their changes to B. Batches
 * shrink when that overlap passes this share of the gain, and otherwise grow. */
#define MAX_OVERLAP 0.25
#define BATCH_SHRINKING 0.8
#define BATCH_GROWTH 1.04
#define CEILING_GROWTH 1.002 /* slow, since one batch that overshoots can undo many that did not */

/* Multiply-adds in a batch, below which one thread is done sooner than two. */
#define SHARED_WORK 1e4

#define ROW_WORK 10.0 /* what a visit to a row costs beside its classes, in classes */

/* A group moves the intercepts as it steps, unseen by the other groups. Their moves overlap little if there are many
 * classes for each group. Each also costs about as much as a row's step. */
enum { MAX_GROUPS = 32, GROUP_CLASSES = 4, GROUP_ROWS = 8 };

typedef struct {
    const Epochs *epochs;
    EpochSettings settings;
    Batch batch;
    ptrdiff_t offset; /* of the coefficients to score by, from the slices' own */
    index_t *rows;
    ClassList *lists;
    index_t sharers; /* the tasks for each slice */

    /* The changes that the last steps made, which the slices have yet to apply. */
    index_t changed_count;
    ClassList *changed;
    int32_t *moved;
    real *amounts;

    index_t groups;
    index_t array_size;       /* of a Stepper's arrays */
    double *scratch;          /* STEPPER_ARRAYS of them for each thread that steps */
    double *group_intercepts; /* one for each group */
    StepTotals totals[MAX_GROUPS];
    double intercept_overlap, norm_changes[MAX_SLICES][SLICE_BLOCKS];
} Run;

/* The part of `count` rows or blocks that falls to a task of the slices. */
static Range share_of(const Run *run, index_t task, index_t count) {
    const index_t sharer = task / run->epochs->slice_count;
    return (Range){count * sharer / run->sharers, count * (sharer + 1) / run->sharers};
}

/* Adds the groups' moves to the intercepts, and measures their overlap. */
static void move_intercepts(Run *run) {
    const Epochs *e = run->epochs;
    const double step = run->settings.intercept_step;
    if (run->changed_count == 0 || step == 0) return;
    vec overlap = {0};
    for (index_t j = 0; j < e->design->classes; j += LANES) {
        vec total = {0};
        for (index_t g = 0; g < run->groups; g++) {
            const vec move = AT(run->group_intercepts + g * run->array_size + j) - AT(e->intercepts + j);
            overlap += move * total, total += move;
        }
        AT(e->intercepts + j) += total;
    }
    run->intercept_overlap = sum_lanes(overlap) / step;
}

static void update(void *context, index_t task, int thread) {
    Run *run = context;
    const Epochs *e = run->epochs;
    const index_t slice = task % e->slice_count;
    const Changes changes = {run->changed_count, run->changed, run->amounts};
    (void)thread;
    if (task == 0) move_intercepts(run);
    if (changes.count)
        e->ops->update(e->design, e->slices + slice, &changes, share_of(run, task, SLICE_BLOCKS),
                       run->norm_changes[slice]);
}

static void score(void *context, index_t task, int thread) {
    const Run *run = context;
    const Epochs *e = run->epochs;
    const Range rows = share_of(run, task, run->batch.count);
    Slice own = e->slices[task % e->slice_count];
    (void)thread;
    own.coefficients = (char *)own.coefficients + run->offset;
    if (rows.first < rows.end) e->ops->scores(e->design, &own, &run->batch, rows);
}

static void update_and_score(void *context, index_t slice, int thread) {
    update(context, slice, thread);
    score(context, slice, thread);
}

/* Applies the last changes, and scores the batch. Threads that share a slice must finish the one before the other. */
static void run_slices(Run *run, Team *team, double work) {
    const Epochs *e = run->epochs;
    const double tasks = MIN(team ? team->threads : 1, work / e->ops->task_work);
    run->sharers = MAX(1, MIN((index_t)tasks / e->slice_count, SLICE_BLOCKS));
    if (run->sharers == 1) {
        team_run(team, e->slice_count, update_and_score, run);
    } else {
        team_run(team, e->slice_count * run->sharers, update, run);
        team_run(team, e->slice_count * run->sharers, score, run);
    }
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
    for (index_t j = 0; list[0] == UNLISTED && j < MIN(m, 256); j += CACHE_LINE / sizeof(double))
        __builtin_prefetch(e->multipliers + row * m + j, 1);
    for (int t = 1; t < list[0]; t++) __builtin_prefetch(e->multipliers + row * m + list[t], 1);
    for (index_t s = 0; s < e->slice_count; s++)
        for (index_t j = 0; j < (run->lists[near] ? 1 : MIN(m, 256)); j += CACHE_LINE / sizeof(real))
            __builtin_prefetch((const real *)e->slices[s].scores + near * e->slices->stride + j);
}

static Stepper stepper_for(const Run *run, index_t group, int thread) {
    const index_t size = run->array_size;
    double *at = run->scratch + thread * STEPPER_ARRAYS * size;
    return (Stepper){.epochs = run->epochs,
                     .settings = run->settings,
                     .intercepts = run->group_intercepts + group * size,
                     .scores = at,
                     .z = at + size,
                     .omega = at + 2 * size,
                     .old = at + 3 * size,
                     .work = at + 4 * size,
                     .candidates = (int32_t *)(at + 7 * size)};
}

static void step_group(void *context, index_t group, int thread) {
    Run *run = context;
    const Epochs *e = run->epochs;
    const index_t m = e->design->classes, count = run->batch.count;
    const index_t first = count * group / run->groups, end = count * (group + 1) / run->groups;
    Stepper stepper = stepper_for(run, group, thread), *s = &stepper;
    memcpy(s->intercepts, e->intercepts, round_up(m, CLASS_PAD) * sizeof(double));
    for (index_t i = first; i < end; i++) {
        prefetch_step(run, MIN(i + 2, end - 1), MIN(i + 6, end - 1));
        ClassList list = run->lists[i];
        int32_t *moved = run->moved + i * e->list_stride;
        real *amounts = run->amounts + i * e->slices->stride;
        add_slices(e, i, list ? list[0] : m, s->scores);
        run->changed[i] = moved;
        s->totals.gain += e->gains[run->rows[i]] = list
                                                       ? step_listed(s, run->rows[i], list, moved, amounts)
                                                       : step_scored(s, run->rows[i], moved, amounts, run->changed + i);
    }
    run->totals[group] = s->totals;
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

/* For a batch with that many unlisted rows. It must not depend on the threads, since it changes the steps. */
static index_t group_count(const Epochs *e, index_t unlisted) {
    return MAX(e->slice_count, MIN(MIN(unlisted / GROUP_ROWS, e->design->classes / GROUP_CLASSES), MAX_GROUPS));
}

static void *take(char **memory, size_t bytes) {
    return (*memory += round_up(bytes, CACHE_LINE)) - round_up(bytes, CACHE_LINE);
}

static int begin(Run *run, const Epochs *e, EpochSettings settings) {
    const index_t rows = e->most_rows, stride = e->slices->stride, size = round_up(e->design->classes + 2, CLASS_PAD);
    const size_t row_bytes = 3 * sizeof(index_t) + e->list_stride * sizeof(int32_t) + stride * sizeof(real);
    const index_t groups = group_count(e, rows), arrays = groups + MIN(groups, e->team->threads) * STEPPER_ARRAYS;
    char *memory = team_memory(e->team, rows * row_bytes + arrays * size * sizeof(double) + 6 * CACHE_LINE);
    if (!memory) return 0;
    *run = (Run){.epochs = e, .settings = settings, .array_size = size};
    run->rows = take(&memory, rows * sizeof(index_t)), run->lists = take(&memory, rows * sizeof(ClassList));
    run->changed = take(&memory, rows * sizeof(ClassList));
    run->moved = take(&memory, rows * e->list_stride * sizeof(int32_t));
    run->amounts = take(&memory, rows * stride * sizeof(real));
    run->group_intercepts = memset(memory, 0, arrays * size * sizeof(double));
    run->scratch = run->group_intercepts + groups * size;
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
    size->rows *= overlap > MAX_OVERLAP * gain ? BATCH_SHRINKING : BATCH_GROWTH;
    size->ceiling = MAX(size->ceiling, 1), size->rows = MAX(MIN(size->rows, size->ceiling), 1);
}

/* The terms of the last batch's overlap that its update measured. */
static double update_terms(const Run *run) {
    double sums[SLICE_BLOCKS] = {0}, total = run->intercept_overlap;
    for (index_t s = 0; s < run->epochs->slice_count; s++)
        for (index_t b = 0; b < SLICE_BLOCKS; b++) sums[b] += run->norm_changes[s][b];
    for (index_t b = 0; b < SLICE_BLOCKS; b++) total += sums[b];
    return total;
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
        run_slices(run, team, work);
        if (done > 0) resize(size, overlap + update_terms(run), gain, e->most_rows);
        if (run->batch.count == 0 || team_stopped(e->team, 0)) return total_gain;

        e->batches++;
        run->groups = group_count(e, run->batch.unlisted);
        team_run(team, run->groups, step_group, run);
        run->changed_count = run->batch.count;
        gain = overlap = 0;
        for (const StepTotals *t = run->totals; t < run->totals + run->groups; t++)
            gain += t->gain, overlap -= t->score_terms + e->ops->counts_own_terms * t->own_terms;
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
    double *sums = run.scratch;
    for (index_t done = 0; done < count && !e->team->stopped; done += run.batch.count) {
        run_slices(&run, e->team, next_batch(&run, rows + done, count - done, e->most_rows, 1));
        for (index_t i = 0; i < run.batch.count; i++) {
            add_slices(e, i, e->design->classes, sums);
            for (index_t j = 0; j < e->design->classes; j++) out[(done + i) * e->design->classes + j] = sums[j];
        }
    }
}

const EpochOps TYPED(epoch_ops) = {list_classes, run_round, scores};
