#include "runtime/team.h"

#ifdef _OPENMP
#include <omp.h>
#ifndef _WIN32
#include <pthread.h>
#endif
#endif
#include <time.h>

#define POLL_SECONDS 0.05 /* prompt for Ctrl-C, and rare enough that taking the GIL costs nothing */
#define TASK_WORK 1e5     /* some ten microseconds: less does not repay waking a thread */
#define MOST_PARTS 64     /* each part has sums of its own to merge */

void team_stop(Team *team, int reason) { __atomic_store_n(&team->stopped, reason, __ATOMIC_RELAXED); }

char *team_memory(Team *team, size_t bytes) {
    if (bytes > team->capacity || !team->memory) {
        free(team->memory);
        team->memory = malloc(bytes + CACHE_LINE), team->capacity = bytes;
        if (!team->memory) return team_stop(team, OUT_OF_MEMORY), NULL;
    }
    return (char *)team->memory + (-(uintptr_t)team->memory & (CACHE_LINE - 1));
}

int team_stopped(Team *team, int thread) {
    if (!team) return 0;
    if (thread == 0 && !__atomic_load_n(&team->stopped, __ATOMIC_RELAXED)) {
        struct timespec clock;
        timespec_get(&clock, TIME_UTC);
        double now = (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
        if (fabs(now - team->last_poll) > POLL_SECONDS) { /* fabs: the wall clock can be set back */
            team->last_poll = now;
            if (team->poll(team->context)) team_stop(team, INTERRUPTED);
        }
    }
    return __atomic_load_n(&team->stopped, __ATOMIC_RELAXED);
}

index_t team_parts(double work, double limit) {
    index_t parts = 1;
    while (2 * parts <= MIN(MIN(work / TASK_WORK, limit), MOST_PARTS)) parts *= 2;
    return parts;
}

#ifdef _OPENMP
/* libgomp hangs in a forked child, whose pool has no threads behind it. */
static int forked;
#ifdef _WIN32
void team_setup(void) {}
#else
static void note_fork(void) { forked = 1; }
void team_setup(void) { pthread_atfork(NULL, NULL, note_fork); }
#endif
int team_default_threads(void) { return forked ? 1 : omp_get_max_threads(); }
#else
void team_setup(void) {}
int team_default_threads(void) { return 0; }
#endif

void team_run(Team *team, index_t count, Task task, void *context) {
#ifdef _OPENMP
    if (team && team->threads > 1 && count > 1 && !forked) {
#pragma omp parallel for schedule(dynamic) num_threads(team->threads)
        for (index_t t = 0; t < count; t++)
            if (!team_stopped(team, omp_get_thread_num())) task(context, t, omp_get_thread_num());
        return;
    }
#endif
    for (index_t t = 0; t < count && !team_stopped(team, 0); t++) task(context, t, 0);
}
