/* Threads. Work is cut into tasks by the size of the problem alone, and partial sums are merged in task order, so the
 * number of threads never changes a result. */
#pragma once
#include "runtime/base.h"

enum { RUNNING, INTERRUPTED, OUT_OF_MEMORY };

typedef struct {
    int threads;
    int stopped;                /* once not RUNNING, remaining work is skipped and its results mean nothing */
    int (*poll)(void *context); /* nonzero to stop; called now and then, from the calling thread only */
    void *context;
    double last_poll;
    void *memory; /* for the owner to free */
    size_t capacity;
} Team;

typedef void (*Task)(void *context, index_t task, int thread);

/* Runs tasks 0 .. count - 1. A null team runs them on the calling thread. */
void team_run(Team *team, index_t count, Task task, void *context);

/* For long tasks to call between pieces of work. */
int team_stopped(Team *team, int thread);

void team_stop(Team *team, int reason);

/* Workspace that lasts until the next request, aligned to a cache line. Null, with the team stopped, if out of memory.
 */
char *team_memory(Team *team, size_t bytes);
enum { CACHE_LINE = 64 };

/* How many tasks to cut `work` multiply-adds into: a power of two, at most `limit`. */
index_t team_parts(double work, double limit);

void team_setup(void);
int team_default_threads(void); /* OpenMP's own limit; 0 in a build without OpenMP */
