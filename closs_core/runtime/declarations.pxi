cdef extern from "runtime/blas.h":
    ctypedef int blas_int
    ctypedef struct Blas:
        void *gemm
        void *syrk
        void *trsv
    Blas closs_blas[2]

cdef extern from "runtime/team.h" nogil:
    ctypedef int64_t index_t
    enum: PAD, CACHE_LINE, RUNNING, INTERRUPTED, OUT_OF_MEMORY

    ctypedef struct Team:
        int threads, stopped
        int (*poll)(void *) noexcept nogil
        void *context
        void *memory
    void team_setup()
    void team_stop(Team *, int)
    int team_default_threads()
    index_t team_parts(double, double)
    int closs_level
    const char *level_name(int)
