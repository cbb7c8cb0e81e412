#include "runtime/team.h"

#define POLL_SECONDS 0.05 /* prompt for Ctrl-C, and rare enough that taking the GIL costs nothing */
#define TASK_WORK 1e5     /* some ten microseconds: twenty times the cost of handing a task to a spinning worker */
#define MAX_PARTS 64      /* two for each of 32 threads; each part has sums of its own to merge */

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
        const double now = seconds_now();
        if (now > team->deadline) team_stop(team, OUT_OF_TIME);
        if (now - team->last_poll > POLL_SECONDS) {
            team->last_poll = now;
            if (team->poll(team->context)) team_stop(team, INTERRUPTED);
        }
    }
    return __atomic_load_n(&team->stopped, __ATOMIC_RELAXED);
}

index_t team_parts(double work, double limit) {
    index_t parts = 1;
    while (2 * parts <= MIN(MIN(work / TASK_WORK, limit), MAX_PARTS)) parts *= 2;
    return parts;
}

static int watch(void *team) { return team_stopped(team, 0); }

TeamProfile team_profile;

static void run_profiled(Team *team, index_t count, Task task, void *context) {
    const int threads = (int)MIN(team->threads, count);
    double busy_until[MAX_THREADS] = {0}, last = 0;
    for (index_t t = 0; t < count && !team_stopped(team, 0); t++) {
        const double start = seconds_now();
        task(context, t, 0);
        const double seconds = seconds_now() - start;
        int first_free = 0;
        for (int k = 1; k < threads; k++) first_free = busy_until[k] < busy_until[first_free] ? k : first_free;
        busy_until[first_free] += seconds;
        last = MAX(last, busy_until[first_free]);
        team_profile.seconds[MIN(ilogb((double)count), 15)] += seconds;
    }
    team_profile.projected += last;
}

void team_run(Team *team, index_t count, Task task, void *context) {
    if (team && team_profile.on && count > 0)
        run_profiled(team, count, task, context);
    else if (team)
        pool_run((PoolJob){task, context, count, &team->stopped}, team->threads, watch, team);
    else
        for (index_t t = 0; t < count; t++) task(context, t, 0);
}
