/* Threads. Work is cut into tasks by the size of the problem alone, and partial sums are merged in task order, so the
 * number of threads never changes a result. */
#pragma once
#include "runtime/pool.h"

enum { RUNNING, INTERRUPTED, OUT_OF_MEMORY, OUT_OF_TIME };

typedef struct {
    int threads;                /* from 1 to MAX_THREADS */
    int stopped;                /* once not RUNNING, remaining work is skipped and its results mean nothing */
    int (*poll)(void *context); /* nonzero to stop; called now and then, from the calling thread only */
    void *context;
    double last_poll, deadline; /* by seconds_now; the deadline may be infinite */
    void *memory;               /* for the owner to free */
    size_t capacity;
} Team;

/* Runs tasks 0 .. count - 1, as pool_run does. A null team runs them on the calling thread. Tasks must not wait for
 * each other, since one thread may run them all. */
void team_run(Team *team, index_t count, Task task, void *context);

/* For long tasks to call between pieces of work. */
int team_stopped(Team *team, int thread);

void team_stop(Team *team, int reason);

/* Workspace that lasts until the next request, aligned to a cache line. Null, with the team stopped, if out of memory.
 */
char *team_memory(Team *team, size_t bytes);

/* How many tasks to cut `work` multiply-adds into: a power of two, at most `limit`. */
index_t team_parts(double work, double limit);

/* For benchmarks of scaling, on one thread at a time. While it is `on`, team_run runs and times every task on the
 * calling thread, and works out how long the team's threads would have taken, each starting the next task when free. */
typedef struct {
    int on;
    double seconds[16]; /* in jobs of 2^k to 2^(k + 1) - 1 tasks */
    double projected;   /* for all those jobs */
} TeamProfile;
extern TeamProfile team_profile;
