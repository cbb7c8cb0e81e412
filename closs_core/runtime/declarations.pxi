cdef extern from "runtime/algebra/blas.h":
    ctypedef int blas_int
    ctypedef struct Blas:
        void *gemm
        void *syrk
        void *trsv
    Blas closs_blas[2]

cdef extern from "runtime/team.h" nogil:
    ctypedef int64_t index_t
    enum: PAD, CLASS_PAD, CACHE_LINE, MAX_THREADS, RUNNING, INTERRUPTED, OUT_OF_MEMORY, OUT_OF_TIME

    ctypedef struct Team:
        int threads, stopped
        int (*poll)(void *) noexcept nogil
        void *context
        double last_poll, deadline
        void *memory
    ctypedef void (*Task)(void *, index_t, int) noexcept nogil
    ctypedef struct TeamProfile:
        bint on
        double seconds[16]
        double projected
    TeamProfile team_profile
    void pool_setup()
    void pool_limit_workers(void (*)(int) noexcept nogil)
    double seconds_now()
    void team_run(Team *, index_t, Task, void *)
    int team_stopped(Team *, int)
    void team_stop(Team *, int)
    index_t team_parts(double, double)
    int closs_level
    const char *level_name(int)
