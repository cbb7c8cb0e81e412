# The SIMD level, the BLAS table, threads, and arrays as C sees them.

cdef tuple level_names():
    names = []
    while c.level_name(len(names)):
        names.append(c.level_name(len(names)).decode())
    return tuple(names)


cdef void *blas_function(name) except NULL:
    capsule = cython_blas.__pyx_capi__[name]
    if (b"int64" in PyCapsule_GetName(capsule)) != (sizeof(c.blas_int) == 8):
        raise ImportError("closs was built against a SciPy whose BLAS takes integers of another size; rebuild it")
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


SIMD_LEVELS = level_names()
SIMD_LEVEL = os.environ.get("CLOSS_SIMD") or SIMD_LEVELS[-1]
if SIMD_LEVEL not in SIMD_LEVELS:
    raise ImportError(f"CLOSS_SIMD is {SIMD_LEVEL!r}, but this build and processor offer only {SIMD_LEVELS}")
c.closs_level = SIMD_LEVELS.index(SIMD_LEVEL)
c.closs_blas[0] = c.Blas(blas_function("dgemm"), blas_function("dsyrk"), blas_function("dtrsv"))
c.closs_blas[1] = c.Blas(blas_function("sgemm"), blas_function("ssyrk"), blas_function("strsv"))
c.pool_setup()
MAX_THREADS = c.MAX_THREADS


def limit_workers(size_t setter):
    """Has each worker thread call the C function `void setter(int)`, at this address, with 1 before its next task."""
    c.pool_limit_workers(<void (*)(int) noexcept nogil>setter)


def profile_jobs(call):
    """Runs `call` under team.h's TeamProfile, and returns its `seconds` and `projected`."""
    memset(&c.team_profile, 0, sizeof(c.team_profile))
    c.team_profile.on = True
    try:
        call()
    finally:
        c.team_profile.on = False
    return c.team_profile.seconds, c.team_profile.projected


class DeadlineError(Exception):
    """A team's `deadline` has passed. The solver that set it catches this, and returns its best model."""


cdef int poll_signals(void *context) noexcept with gil:
    try:
        (<Team>context).poll()
    except BaseException as error:
        (<Team>context).error = error
        return 1
    return 0


cdef class Team:
    """Threads and workspace, for one Python thread at a time. Call `check` after any C function that is given it."""

    cdef c.Team raw
    cdef object error
    cdef readonly Work work
    cdef public double deadline  # by time.perf_counter

    def __cinit__(self, threads):
        self.raw.threads = min(max(threads, 1), MAX_THREADS)
        self.raw.poll = poll_signals
        self.raw.context = <void *>self
        self.raw.last_poll = c.seconds_now()
        self.raw.deadline = self.deadline = math.inf
        self.work = Work()

    def __dealloc__(self):
        free(self.raw.memory)

    @property
    def threads(self):
        return self.raw.threads

    def stop_after(self, double seconds):
        """Makes work on this team raise TimeoutError once `seconds` have passed. Infinity lifts the limit."""
        self.raw.deadline = c.seconds_now() + seconds

    def poll(self):
        """Raises what a signal handler raises, or DeadlineError. The core calls it now and then as it works."""
        PyErr_CheckSignals()
        if self.deadline < INFINITY and time.perf_counter() > self.deadline:
            raise DeadlineError

    cdef int check(self) except -1:
        self.work.add(CALL, 1)
        cdef int reason = self.raw.stopped
        if reason == c.RUNNING:
            if self.deadline < INFINITY:
                self.poll()
            return 0
        self.raw.stopped = c.RUNNING
        if reason == c.OUT_OF_TIME and self.error is None:
            raise TimeoutError("the time allowed has passed")
        try:
            raise self.error or MemoryError("closs could not allocate its workspace")
        finally:
            self.error = None


cdef void *address(array) except? NULL:
    """The start of an array's data, or null for None. The caller keeps the array alive."""
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef void *start = view.buf
    PyBuffer_Release(&view)
    return start


cpdef index_t padded(index_t length):
    """The next length that holds a whole number of vectors."""
    return (length + c.PAD - 1) // c.PAD * c.PAD


cdef index_t padded_classes(index_t classes):
    return (classes + c.CLASS_PAD - 1) // c.CLASS_PAD * c.CLASS_PAD


# L1's sets repeat every 4 KB, so float32 rows a multiple of this many entries apart reach at most four of them.
cdef index_t ALIASING_LENGTH = 256


cpdef index_t row_stride(index_t length):
    """A padded length at which successive rows do not compete for the same cache sets."""
    length = padded(length)
    return length + c.PAD if length % ALIASING_LENGTH == 0 else length


def aligned_empty(shape, dtype=np.float64):
    """An uninitialised C-order array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + c.CACHE_LINE, np.uint8)
    start = (c.CACHE_LINE - <size_t>address(raw) % c.CACHE_LINE) % c.CACHE_LINE
    return raw[start:start + size].view(dtype).reshape(shape)


cdef c.Table table(array, index_t classes, index_t rows) except *:
    """A float64 array of classes x rows, in any layout."""
    if not isinstance(array, np.ndarray) or not array.flags.aligned:
        raise ValueError(f"expected an aligned array, got {type(array).__name__}")
    if array.shape != (classes, rows) or array.dtype != np.float64:
        raise ValueError(f"expected float64 of shape {(classes, rows)}, got {array.dtype} of shape {array.shape}")
    return c.Table(<double *>address(array), array.strides[0] // 8, array.strides[1] // 8)


cdef reuse(spare, shape, dtype):
    """`spare` if it has this shape and type, which saves faulting its pages in again; else a new array."""
    return spare if spare is not None and spare.shape == shape and spare.dtype == dtype else aligned_empty(shape, dtype)
