/* Worker threads, shared by the whole process. They start on first use, and again in a forked child. */
#pragma once
#include "runtime/base.h"

enum { CACHE_LINE = 64 };

/* For one job, and for all the jobs of a process at one time. Each thread in OpenBLAS holds one of its buffers. The
 * builds in NumPy's and SciPy's wheels have 128, keep up to 64 for their own threads, and crash or hang past that. */
enum { MAX_THREADS = 64 };

/* `thread` is 0 for the calling thread, and no two tasks of a job run at once under one number. */
typedef void (*Task)(void *context, index_t task, int thread);

typedef struct {
    Task task;
    void *context;
    index_t count;
    const int *cancelled; /* workers skip their tasks once this is nonzero */
} PoolJob;

/* The calling thread asks this before each of its tasks, and now and then while it waits; nonzero skips the task. */
typedef int (*PoolWatch)(void *owner);

/* Runs the job on the calling thread and up to `threads` - 1 workers. Any thread may call it, even from a task. Task t
 * goes to thread t mod `threads`, unless another thread runs out of tasks first; so tasks start roughly in order, and
 * one `owner`'s task t tends to find its data in the same core's cache from job to job. */
void pool_run(PoolJob job, int threads, PoolWatch watch, void *owner);

/* Has each worker call limit(1) before its next task. This is for a BLAS whose number of threads is set thread by
 * thread. */
void pool_limit_workers(void (*limit)(int));

void pool_setup(void);

/* On a clock that is never set back. */
double seconds_now(void);
