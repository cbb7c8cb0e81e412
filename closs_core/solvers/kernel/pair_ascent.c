/* Block coordinate ascent over a working set of (row, class) pairs, a row at a time (Crammer and Singer 2001; Keerthi
 * et al. 2008). A cold row has multipliers in only a few classes, so each class keeps the scores and the Gram matrix of
 * just the rows paired with it, and a step reads a short row of each of those few matrices. */
#include "solvers/kernel/dual.h"

/* Rows are visited in groups of this many, whose gaps are computed together in vectors. The groups are made at random
 * once, and shuffled in each epoch. */
enum { GROUP = 8 };

/* A row is skipped while its gap is under this share of the mean. A gap costs far less than a step in a whole set, which
 * reads long rows. Beyond twice the mean, too few rows move between extrapolations. With so many skipped, the intercept's
 * updates can outrun the rows and oscillate. So the gentler share serves a batch, a small set, and an ascent whose
 * momentum has been lowered after setbacks. */
#define SKIPPED_GAP 1.2
#define GENTLE_SKIPPED_GAP 0.4
#define FULL_MOMENTUM 0.9
enum { SMALL_SET = 200 };
enum { EPOCHS_PER_EXTRAPOLATION = 2 }; /* after each one, momentum amplifies the noise of the random order */

#define RESTART_RISE 2          /* the momentum restarts if the gap rises to this many times its least, */
enum { RESTART_PATIENCE = 20 }; /* or has not fallen in this many extrapolations */

#define STRAY_PATIENCE 0.01     /* of the target: at this gap, pairs beyond the slack are no longer waited for */
#define LARGEST_NEGLIGIBLE 0.01 /* zeroing a multiplier costs about C w T omega only while omega is small */
#define ABSENT -1e100           /* a violation that no loss sees */

INLINE double score_of(const PairSet *set, const Pair *pair) {
    return pair->score + set->blocks[pair->block].changes[pair->place] + set->dual->intercept[pair->block];
}

/* ---- Making the set */

static void set_curvature(const KernelDual *d, PairRow *row, double squared_norm) {
    row->curvature = MAX(row->cost * (squared_norm + d->intercept_weight), 1e-100);
    /* Zeroing a multiplier moves the row's own violation by q omega, which must be small beside T. */
    const double invisible = d->least_gap > 0 ? d->least_gap / (row->cost * d->T) : 0;
    row->negligible = MIN(0.5 * MIN(invisible, 0.5 * d->T / row->curvature), LARGEST_NEGLIGIBLE);
}

void LEVEL(pairs_load)(PairSet *set, const index_t *chosen, const uint8_t *listed) {
    const KernelDual *d = set->dual;
    const int m = d->classes;
    for (int j = 0; j < m; j++) set->blocks[j].loaded = 0;
    Pair *next = set->pairs;
    for (index_t i = 0; i < set->count; i++) {
        const index_t row = chosen[i];
        const int own = d->labels[row];
        PairRow made = {.row = row, .pairs = next, .cost = d->C * d->weights[row]};
        for (int t = 1; t <= m; t++) {
            const int j = own + t < m ? own + t : own + t - m;
            if (listed && !listed[i * m + j]) continue;
            const double multiplier = j == own ? 0 : d->multipliers[row * m + j];
            const double score = d->scores.at[j * d->scores.class_step + row];
            *next++ = (Pair){.block = j, .place = set->blocks[j].loaded++, .score = score, .multiplier = multiplier};
        }
        made.count = (int)(next - made.pairs) - 1;
        set_curvature(d, &made, d->diagonal[row]);
        const index_t other = (index_t)(uniform(&set->seed) * (double)(i + 1)); /* a Fisher-Yates shuffle */
        if (other < i) set->rows[i] = set->rows[other];
        set->rows[other] = made;
    }
    set->pair_count = next - set->pairs;
    set->steps = set->values_read = 0;
    set->epochs = set->extrapolations = set->solved = 0;
}

INLINE void add_stored(const Storage storage, float amount, const char *values, float *sums, index_t count) {
    _Pragma("GCC unroll 4") for (index_t k = 0; k < count; k += REAL_LANES)
        REAL_AT(sums + k) += amount * stored_vector(storage, values + k * storage);
}

INLINE const char *gram_row(const Gram *gram, index_t place) {
    return gram->values + place * gram->stride * gram->storage;
}

/* The block's score changes += amount * one row of its Gram matrix */
static void add_row(const ClassBlock *block, index_t place, double amount) {
    const Gram *gram = &block->gram;
    if (gram->storage == COARSE)
        add_stored(COARSE, (float)amount * unit_of(COARSE), gram_row(gram, place), block->changes, gram->size);
    else
        add_stored(SINGLE, (float)amount, gram_row(gram, place), block->changes, gram->size);
}

/* While a class's coefficients sum to zero, its rows may be moved by any vector mu in feature space. With mu the mean
 * of a sample of them, K_ii becomes |x_i - mu|^2, which is much smaller for a smooth kernel. The matrices stay as they
 * are: a pair's score only loses (x_i - mu)'mu times the class's imbalance, and the intercept takes up the rest. */
enum { CENTRE_ROWS = 24 };

void LEVEL(pairs_centre)(PairSet *set) {
    const KernelDual *d = set->dual;
    for (int j = 0; j < d->classes; j++) {
        ClassBlock *block = set->blocks + j;
        const index_t size = block->gram.size, count = MIN(size, CENTRE_ROWS);
        block->centre_norm = 0;
        for (index_t t = 0; t < count; t++) add_row(block, t * size / count, 1.0 / (double)count);
        for (index_t t = 0; t < count; t++) block->centre_norm += block->changes[t * size / count] / (double)count;
    }
    for (PairRow *row = set->rows; row < set->rows + set->count; row++) {
        double norm = 0, largest = 0;
        for (Pair *pair = row->pairs; pair <= row->pairs + row->count; pair++) {
            const ClassBlock *block = set->blocks + pair->block;
            pair->alignment = (float)(block->changes[pair->place] - block->centre_norm);
            norm = d->diagonal[row->row] - 2 * pair->alignment - block->centre_norm;
            if (pair < row->pairs + row->count) largest = MAX(largest, norm);
        }
        /* The last norm is the own class's, which every multiplier moves. */
        const double bound = row->count == 1 ? (largest + norm) / 2 : MAX(largest, norm);
        set_curvature(d, row, MAX(bound, 1e-4 * d->diagonal[row->row]));
    }
    for (int j = 0; j < d->classes; j++)
        memset(set->blocks[j].changes, 0, round_up(set->blocks[j].gram.size, PAD) * sizeof(float));
}

/* ---- Solving it */

/* The violations of the row's wrong classes, `step` apart, with the blocks centred or as the model has them. */
INLINE void violations_of(const PairSet *set, const PairRow *row, const int centred, double *z, index_t step) {
    const KernelDual *d = set->dual;
    const Pair *pairs = row->pairs, *own = pairs + row->count;
#define SCORE(pair) (score_of(set, pair) - (centred ? (pair)->alignment * d->imbalance[(pair)->block] : 0))
    double reference = SCORE(own);
    if (!is_relative(d->loss)) { /* the scores are centred over the classes, all of which are then listed */
        for (int t = 0; t < row->count; t++) reference += SCORE(pairs + t);
        reference /= d->classes;
    }
    for (int t = 0; t < row->count; t++) z[t * step] = (SCORE(pairs + t) - reference) + d->margin;
}

typedef struct {
    double *z, *omega, *work;    /* for a row's step */
    double *tile_z, *tile_omega; /* for a group's gaps */
} Buffers;

/* Each row's cost * (loss(z) - omega'z - T entropy(omega)) over its listed classes, less what its zeros are allowed to
 * cost. In the tile, a row's own class is class 0. */
static void group_gaps(const PairSet *set, const PairRow *rows, int count, const Buffers *b, double *gaps) {
    static const int32_t labels[GROUP];
    const KernelDual *d = set->dual;
    Tile tile = {1, GROUP, GROUP, labels};
    for (int i = 0; i < count; i++) tile.classes = MAX(tile.classes, rows[i].count + 1);
    for (index_t e = 0; e < tile.classes * GROUP; e += LANES)
        AT(b->tile_z + e) = splat(e < GROUP ? 0 : ABSENT), AT(b->tile_omega + e) = splat(0);
    for (int i = 0; i < count; i++) {
        violations_of(set, rows + i, 0, b->tile_z + GROUP + i, GROUP);
        for (int t = 0; t < rows[i].count; t++) b->tile_omega[(t + 1) * GROUP + i] = rows[i].pairs[t].multiplier;
    }
    double entropies[GROUP] = {0};
    d->loss->value(&tile, b->tile_z, d->T, gaps);
    if (d->T > 0) d->loss->entropy(&tile, b->tile_omega, entropies);
    for (int i = 0; i < GROUP; i += LANES) {
        vec gap = AT(gaps + i) - d->T * AT(entropies + i);
        for (index_t e = GROUP + i; e < tile.classes * GROUP; e += GROUP)
            gap -= AT(b->tile_z + e) * AT(b->tile_omega + e);
        AT(gaps + i) = gap;
    }
    for (int i = 0; i < count; i++) {
        int zeros = 0;
        for (int t = 0; d->T > 0 && t < rows[i].count; t++) zeros += rows[i].pairs[t].multiplier == 0;
        gaps[i] = MAX(gaps[i] * rows[i].cost - zeros * d->least_gap, 0);
    }
}

INLINE void move(PairSet *set, const Pair *pair, double amount) {
    KernelDual *d = set->dual;
    const ClassBlock *block = set->blocks + pair->block;
    if (!(fabs(amount) > 1e-30)) return;
    add_row(block, pair->place, amount);
    d->intercept[pair->block] += (d->intercept_weight - pair->alignment - block->centre_norm) * amount;
    d->imbalance[pair->block] += amount;
    set->values_read += (double)block->gram.size;
}

enum { PREFETCHED_LINES = 48 }; /* of each Gram row; 12 gained half as much */

/* Starts the reads of the Gram rows that a step will probably need, so that they arrive while it is being computed. */
INLINE void prefetch_rows(const PairSet *set, const PairRow *row) {
    for (const Pair *pair = row->pairs; pair <= row->pairs + row->count; pair++) {
        const Gram *gram = &set->blocks[pair->block].gram;
        if (pair->multiplier == 0 && pair < row->pairs + row->count) continue;
        const index_t bytes = MIN(gram->size * gram->storage, PREFETCHED_LINES * CACHE_LINE);
        for (index_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(gram_row(gram, pair->place) + at, 0, 2);
    }
}

static void step(PairSet *set, const PairRow *row, const Buffers *b) {
    prefetch_rows(set, row);
    const KernelDual *d = set->dual;
    Pair *pairs = row->pairs;
    violations_of(set, row, 1, b->z, 1);
    for (int t = 0; t < row->count; t++) b->omega[t] = pairs[t].multiplier;
    d->loss->dual_step(row->count, b->z, b->omega, row->curvature, d->T, b->work);
    double total = 0;
    for (int t = 0; t < row->count; t++) {
        const double value = b->omega[t] > row->negligible ? b->omega[t] : 0;
        const double amount = row->cost * (pairs[t].multiplier - value);
        pairs[t].multiplier = value, total += amount;
        move(set, pairs + t, amount);
    }
    if (is_relative(d->loss)) move(set, pairs + row->count, -total);
    set->steps++;
}

/* Whether row i of the last group has a multiplier for a class that it beats by more than the margin plus `slack`. */
INLINE int is_stray(const PairRow *row, int i, double slack, const Buffers *b) {
    int found = 0;
    for (int t = 1; t <= row->count; t++)
        found |= (b->tile_omega[t * GROUP + i] > 0) & (b->tile_z[t * GROUP + i] < -slack);
    return found;
}

/* Steps the strays and the rows whose gap is at least `least`, and sums all gaps. */
static void epoch(PairSet *set, index_t *groups, double least, double slack, const Buffers *b) {
    const index_t count = ceil_div(set->count, GROUP);
    for (index_t g = 0; g < count; g++) {
        const index_t other = (index_t)(uniform(&set->seed) * (double)(g + 1));
        groups[g] = groups[other], groups[other] = g;
    }
    set->gap = 0, set->strays = 0;
    for (index_t g = 0; g < count; g++) {
        const PairRow *rows = set->rows + groups[g] * GROUP;
        const int size = (int)MIN(GROUP, set->count - groups[g] * GROUP);
        double gaps[GROUP];
        group_gaps(set, rows, size, b, gaps);
        for (int i = 0; i < size; i++) {
            const int stray = slack > 0 && is_stray(rows + i, i, slack, b);
            set->gap += gaps[i], set->strays += stray;
            if (gaps[i] > least || stray) step(set, rows + i, b);
        }
    }
}

/* The augmented Lagrangian's multiplier update. Momentum must not repeat it, which would be unstable. */
static void update_intercept(PairSet *set) {
    KernelDual *d = set->dual;
    double mean = 0;
    for (int j = 0; j < d->classes; j++) mean += d->imbalance[j] / d->classes;
    for (int j = 0; j < d->classes; j++) {
        const double change = d->intercept_weight * (d->imbalance[j] - mean);
        d->intercept[j] += change;
        set->blocks[j].last_intercept += change;
    }
}

/* Whether the steps since the last extrapolation went against it (O'Donoghue and Candes 2015). */
static int has_overshot(const PairSet *set) {
    double agreement = 0;
    for (const PairRow *row = set->rows; row < set->rows + set->count; row++)
        for (const Pair *pair = row->pairs; pair < row->pairs + row->count; pair++) {
            const double total = pair->multiplier - pair->last_multiplier;
            agreement += row->cost * row->curvature * total * (total - pair->extrapolated);
        }
    return agreement < 0;
}

/* Momentum also amplifies the noise of the random order. The steps then still agree with it, but the gap rises or
 * stands still. */
static int is_noisy(PairSet *set) {
    if (set->extrapolations == 0 || set->gap < set->least_gap) set->least_gap = set->gap, set->idle = 0;
    const int noisy = set->gap > RESTART_RISE * set->least_gap || ++set->idle > RESTART_PATIENCE;
    if (noisy) set->least_gap = INFINITY;
    return noisy;
}

/* Moves `value` on by a share of its change since `last`, which becomes the value as it was. */
INLINE double extend(double *value, double *last, double momentum) {
    const double change = momentum * (*value - *last);
    *last = *value;
    *value += change;
    return change;
}

/* Nesterov's extrapolation. The scores are linear in the multipliers, so it reads no kernel values, except for the rows
 * that it pushes out of the dual's domain: a step brings each of those back. */
static void extrapolate(PairSet *set, double most_momentum, const Buffers *b) {
    KernelDual *d = set->dual;
    if (has_overshot(set) | is_noisy(set)) set->extrapolations = 0;
    const double momentum = MIN(most_momentum, set->extrapolations / (set->extrapolations + 3.0));
    set->extrapolations++;
    for (int j = 0; j < d->classes; j++) {
        extend(d->intercept + j, &set->blocks[j].last_intercept, momentum);
        extend(d->imbalance + j, &set->blocks[j].last_imbalance, momentum);
    }
    for (Pair *pair = set->pairs; pair < set->pairs + set->pair_count; pair++) {
        float *change = set->blocks[pair->block].changes + pair->place, held = *change;
        *change += (float)momentum * (held - pair->last_change);
        pair->last_change = held;
        pair->extrapolated = (float)extend(&pair->multiplier, &pair->last_multiplier, momentum);
    }
    for (const PairRow *row = set->rows; row < set->rows + set->count; row++) {
        double total = 0;
        int outside = 0;
        for (const Pair *pair = row->pairs; pair < row->pairs + row->count; pair++) {
            total += pair->multiplier;
            outside |= pair->multiplier < 0 || pair->multiplier > 1;
        }
        if (outside || (d->loss->curvature == ALL_PAIRS && total > 1 + 1e-14)) step(set, row, b);
    }
}

void LEVEL(pairs_ascend)(Team *team, PairSet *set, PairTarget target, int thread) {
    KernelDual *d = set->dual;
    const index_t size = round_up(d->classes + 1, CLASS_PAD), buffers = (5 + 2 * GROUP) * size;
    double *memory = calloc(buffers + ceil_div(set->count, GROUP), sizeof(double));
    if (!memory) {
        team_stop(team, OUT_OF_MEMORY);
        return;
    }
    const Buffers b = {memory, memory + size, memory + 2 * size, memory + 5 * size, memory + (5 + GROUP) * size};
    const double last_step = set->steps + target.most_steps;
    const int is_bold = target.whole && set->count > SMALL_SET && target.momentum > FULL_MOMENTUM;
    int idle = 0; /* the last epoch found no row to step, as when all gaps are equal */
    for (double goal = target.gap; set->steps < last_step && !set->solved && !team_stopped(team, thread);) {
        if (target.momentum > 0 && set->epochs % EPOCHS_PER_EXTRAPOLATION == 1) extrapolate(set, target.momentum, &b);
        /* The first epoch steps every row, so that negligible multipliers go to 0. */
        const double skipped = is_bold && !idle ? SKIPPED_GAP : GENTLE_SKIPPED_GAP;
        const double least = set->epochs == 0 ? -1 : skipped * set->gap / (double)set->count;
        const double before = set->steps;
        epoch(set, (index_t *)(memory + buffers), least, target.slack, &b);
        idle = set->steps == before;
        if (target.whole) update_intercept(set);
        if (set->epochs++ == 0)
            goal = MAX(goal, target.reduction * set->gap);
        else
            set->solved = set->gap <= goal * (set->strays ? STRAY_PATIENCE : 1) || !(set->gap < INFINITY);
    }
    for (const PairRow *row = set->rows; row < set->rows + set->count; row++)
        for (int t = 0; t < row->count; t++)
            d->multipliers[row->row * d->classes + row->pairs[t].block] = row->pairs[t].multiplier;
    free(memory);
}
