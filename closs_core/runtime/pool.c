/* Each thread of a job has a queue of tasks, and steals from the other queues when its own is empty (Blumofe and
 * Leiserson 1999). A job ends when its tasks have, whoever ran them, so the caller never waits for a worker that is
 * asleep or has lost its core before taking a task. Threads that wait spin briefly, and then sleep. */
#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <time.h>

#define SPIN_SECONDS 1e-4 /* a few times the cost of sleeping and being woken */
#define IDLE_SECONDS 5e-4 /* a worker's wait for its next job: longer than the Python between two steps of a solver */
#define KEEP_SECONDS 2e-5 /* after this much of that wait, it offers its core to any thread that has work */
enum {
    THREAD_BITS = 16,
    SPINS_PER_CLOCK = 8,          /* reading the clock costs about as much as one spin */
    WATCH_NANOSECONDS = 20000000, /* how long a caller sleeps between calls of its PoolWatch */
    STACK_BYTES = 8 << 20,        /* Linux's default; tasks may call Python */
    MAX_LIMITS = 8,
};

#define LOAD(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
#define STORE(p, value) __atomic_store_n(p, value, __ATOMIC_SEQ_CST)
#define EXCHANGE(p, value) __atomic_exchange_n(p, value, __ATOMIC_SEQ_CST)
#define OWN_LINES __attribute__((aligned(2 * CACHE_LINE))) /* processors fetch cache lines in pairs */

typedef struct Pool Pool;

typedef struct {
    /* (tasks not yet taken) << THREAD_BITS | (threads of the job). Both are in one word so that a worker which comes
     * late cannot take a task of a later job that has no place for it. `job` may be read only while holding a task. */
    OWN_LINES int64_t queue;
    PoolJob job;

    OWN_LINES int asleep;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    Pool *pool;
    int number;
} Thread;

/* The workers of one job at a time. Concurrent jobs take a pool each. Pools are never freed. */
struct Pool {
    OWN_LINES index_t unfinished; /* tasks of the job */

    OWN_LINES int busy;
    void *owner; /* of the latest job */
    Pool *next;

    OWN_LINES int size;
    Thread *threads[MAX_THREADS]; /* the first stands for the caller */
};

static Pool *pools;
static int threads_in_use; /* by the jobs that are shared out now, their callers included */
static void (*limits[MAX_LIMITS])(int);

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

INLINE void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

INLINE index_t tasks_left(int64_t queue) { return queue >> THREAD_BITS; }
INLINE int job_threads(int64_t queue) { return (int)(queue & ((1 << THREAD_BITS) - 1)); }
INLINE index_t dealt(index_t count, int threads, int number) { return ceil_div(count - number, threads); }

static void wake(Thread *thread) {
    if (!LOAD(&thread->asleep) || !EXCHANGE(&thread->asleep, 0)) return;
    pthread_mutex_lock(&thread->lock); /* once this is had, the thread is waiting or has seen the flag */
    pthread_mutex_unlock(&thread->lock);
    pthread_cond_signal(&thread->woken);
}

/* Waking costs a system call, so the threads share it out along a binary tree. */
static void wake_children(Pool *pool, int number, int threads) {
    for (int child = 2 * number + 1; child <= 2 * number + 2 && child < threads; child++) wake(pool->threads[child]);
}

/* Runs tasks from one queue until it is empty, and returns how many. Only the caller has a `watch`. */
static index_t drain(Thread *from, int number, PoolWatch watch, void *owner) {
    index_t done = 0;
    int64_t queue = LOAD(&from->queue);
    while (tasks_left(queue) && number < job_threads(queue)) {
        const int64_t rest = queue - (1 << THREAD_BITS);
        if (!__atomic_compare_exchange_n(&from->queue, &queue, rest, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) continue;
        const PoolJob job = from->job;
        const int threads = job_threads(queue);
        const index_t place = dealt(job.count, threads, from->number) - tasks_left(queue);
        if (!(watch ? watch(owner) : LOAD(job.cancelled)))
            job.task(job.context, place * threads + from->number, number);
        done++, queue = rest;
    }
    return done;
}

static index_t drain_all(Pool *pool, int number, int threads, PoolWatch watch, void *owner) {
    index_t done = 0;
    for (int k = 0; k < threads; k++) done += drain(pool->threads[(number + k) % threads], number, watch, owner);
    return done;
}

/* Returns when the worker has tasks, or has been woken for a job. */
static void await_job(Thread *self) {
    const double start = seconds_now();
    for (double waited = 0; waited < IDLE_SECONDS; waited = seconds_now() - start) {
        for (int spin = 0; spin < SPINS_PER_CLOCK; spin++, relax())
            if (tasks_left(LOAD(&self->queue))) return;
        if (waited > KEEP_SECONDS) sched_yield();
    }
    pthread_mutex_lock(&self->lock);
    STORE(&self->asleep, 1);
    while (LOAD(&self->asleep) && !tasks_left(LOAD(&self->queue))) pthread_cond_wait(&self->woken, &self->lock);
    STORE(&self->asleep, 0);
    pthread_mutex_unlock(&self->lock);
}

static void *work(void *argument) {
    Thread *self = argument;
    Pool *pool = self->pool;
    Thread *caller = pool->threads[0];
    for (int applied = 0;;) {
        await_job(self);
        for (void (*limit)(int); applied < MAX_LIMITS && (limit = LOAD(&limits[applied])); applied++) limit(1);
        const int threads = job_threads(LOAD(&self->queue));
        wake_children(pool, self->number, threads);
        const index_t done = drain_all(pool, self->number, threads, NULL, NULL);
        if (done && __atomic_sub_fetch(&pool->unfinished, done, __ATOMIC_SEQ_CST) == 0) wake(caller);
    }
    return NULL;
}

/* The caller sleeps rather than yields: its idle core then draws over a worker that lost its own in mid-task. */
static void await_tasks(Pool *pool, PoolWatch watch, void *owner) {
    const double start = seconds_now();
    do {
        for (int spin = 0; spin < SPINS_PER_CLOCK; spin++, relax())
            if (!LOAD(&pool->unfinished)) return;
    } while (seconds_now() - start < SPIN_SECONDS);

    Thread *self = pool->threads[0];
    while (LOAD(&pool->unfinished)) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += WATCH_NANOSECONDS;
        until.tv_sec += until.tv_nsec / 1000000000, until.tv_nsec %= 1000000000;
        pthread_mutex_lock(&self->lock);
        STORE(&self->asleep, 1);
        if (LOAD(&pool->unfinished)) pthread_cond_timedwait(&self->woken, &self->lock, &until);
        STORE(&self->asleep, 0);
        pthread_mutex_unlock(&self->lock);
        watch(owner);
    }
}

/* Zeroed, aligned as OWN_LINES, and for good. */
static void *allocate(size_t bytes) {
    char *start = calloc(1, bytes + 2 * CACHE_LINE);
    return start ? start + (-(uintptr_t)start & (2 * CACHE_LINE - 1)) : NULL;
}

static int start_worker(Thread *thread) {
    pthread_t handle;
    pthread_attr_t options;
    if (pthread_attr_init(&options)) return 0;
    pthread_attr_setstacksize(&options, STACK_BYTES);
    pthread_attr_setdetachstate(&options, PTHREAD_CREATE_DETACHED);
    const int failed = pthread_create(&handle, &options, work, thread);
    pthread_attr_destroy(&options);
    return !failed;
}

/* Returns how many of the threads there are, which is fewer if the system refuses some. */
static int grow(Pool *pool, int threads) {
    for (; pool->size < threads; pool->size++) {
        Thread *thread = pool->threads[pool->size];
        if (!thread) {
            if (!(thread = pool->threads[pool->size] = allocate(sizeof(Thread)))) break;
            thread->pool = pool, thread->number = pool->size;
            pthread_mutex_init(&thread->lock, NULL);
            pthread_cond_init(&thread->woken, NULL);
        }
        if (thread->number > 0 && !start_worker(thread)) break;
    }
    return MIN(pool->size, threads);
}

/* The owner's last pool if that is free, else any free one, else a new one. */
static Pool *take_pool(void *owner) {
    for (int any = 0; any < 2; any++)
        for (Pool *pool = LOAD(&pools); pool; pool = pool->next)
            if ((any || LOAD(&pool->owner) == owner) && !EXCHANGE(&pool->busy, 1)) return pool;
    Pool *pool = allocate(sizeof(Pool));
    if (!pool) return NULL;
    pool->busy = 1;
    while (!__atomic_compare_exchange_n(&pools, &pool->next, pool, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
    }
    return pool;
}

static void run_shared(Pool *pool, PoolJob job, int threads, PoolWatch watch, void *owner) {
    __atomic_store_n(&pool->owner, owner, __ATOMIC_RELAXED);
    __atomic_store_n(&pool->unfinished, job.count - 1, __ATOMIC_RELAXED);
    for (int number = 0; number < threads; number++) {
        Thread *thread = pool->threads[number];
        const index_t tasks = dealt(job.count, threads, number) - (number == 0); /* the caller keeps task 0 */
        if (!tasks) continue;
        thread->job = job;
        __atomic_store_n(&thread->queue, tasks << THREAD_BITS | threads, __ATOMIC_RELEASE);
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST); /* either a worker sees its queue, or we see that it is asleep */
    wake_children(pool, 0, threads);
    if (!watch(owner)) job.task(job.context, 0, 0);
    const index_t done = drain_all(pool, 0, threads, watch, owner);
    if (done) __atomic_sub_fetch(&pool->unfinished, done, __ATOMIC_SEQ_CST);
    await_tasks(pool, watch, owner);
}

/* Counts as many of the wanted threads as MAX_THREADS allows into `threads_in_use`. Returns that number, or else 0. */
static int reserve_threads(int wanted) {
    int used = LOAD(&threads_in_use), granted;
    do {
        if ((granted = MIN(wanted, MAX_THREADS - used)) < 2) return 0;
    } while (
        !__atomic_compare_exchange_n(&threads_in_use, &used, used + granted, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    return granted;
}

void pool_run(PoolJob job, int threads, PoolWatch watch, void *owner) {
    const int reserved = reserve_threads((int)MIN(threads, job.count));
    Pool *pool = reserved ? take_pool(owner) : NULL;
    if (pool && (threads = grow(pool, reserved)) > 1)
        run_shared(pool, job, threads, watch, owner);
    else
        for (index_t t = 0; t < job.count && !watch(owner); t++) job.task(job.context, t, 0);
    if (pool) __atomic_store_n(&pool->busy, 0, __ATOMIC_RELEASE);
    if (reserved) __atomic_sub_fetch(&threads_in_use, reserved, __ATOMIC_SEQ_CST);
}

void pool_limit_workers(void (*limit)(int)) {
    int k = 0;
    while (k < MAX_LIMITS - 1 && limits[k] && limits[k] != limit) k++;
    STORE(&limits[k], limit);
}

#ifdef _WIN32
void pool_setup(void) {}
#else
/* A forked child has none of its parent's workers. */
static void forget_pools(void) { pools = NULL, threads_in_use = 0; }
void pool_setup(void) { pthread_atfork(NULL, NULL, forget_pools); }
#endif
