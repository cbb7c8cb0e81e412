# Stored rows of a kernel matrix.

cdef int check_range(const index_t[::1] indices, index_t limit) except -1:
    cdef index_t i
    for i in range(indices.shape[0]):
        if not 0 <= indices[i] < limit:
            raise ValueError(f"index {indices[i]} is outside a kernel matrix of size {limit}")
    return 0


cdef c.KernelRows cached_rows(cache, const index_t[::1] slots) except *:
    if cache.dtype.char not in "Hfd" or not cache.flags.c_contiguous or cache.shape[1] % c.PAD:
        raise ValueError("a kernel cache must be contiguous uint16, float32 or float64, with padded rows")
    check_range(slots, cache.shape[0])
    return c.KernelRows(<char *>address(cache), cache.itemsize, &slots[0], cache.shape[1], slots.shape[0])


cdef c.Gram gram_matrix(values) except *:
    if values.dtype.char not in "Hf" or not values.flags.c_contiguous or values.shape[1] < padded(values.shape[0]):
        raise ValueError("a Gram matrix must be contiguous uint16 or float32, with padded rows")
    return c.Gram(<char *>address(values), values.itemsize, values.shape[0], values.shape[1])


cdef count_cached(Team team, c.KernelRows rows, double classes):
    cdef double values = <double>rows.count * rows.stride
    team.work.matrix_terms(values * classes, rows.storage < sizeof(double)).add_bytes(values * rows.storage)


def add_cached_scores(Team team not None, cache, slots, const double[:, ::1] coefficients not None,
                      double[:, ::1] scores not None):
    """scores += coefficients' cache[slots], in float64 if the cache is, and otherwise in float32."""
    cdef c.KernelChange change = c.KernelChange(cached_rows(cache, slots), &coefficients[0, 0], coefficients.shape[1])
    cdef c.Table out = table(np.asarray(scores), change.classes, change.rows.stride)
    if coefficients.shape[0] != change.rows.count:
        raise ValueError("each cached row needs a row of coefficients")
    with nogil:
        if change.rows.storage == sizeof(double):
            c.cache_product_f64(&team.raw, change, change.rows.stride, out, NULL, NULL)
        else:
            c.cache_product_f32(&team.raw, change, change.rows.stride, out, NULL, NULL)
    count_cached(team, change.rows, change.classes)
    team.check()


def gather_gram(Team team not None, cache, slots, const index_t[::1] rows not None, out):
    """Fills the rows and columns of K[rows, rows] that belong to the first rows, which lie in `slots` of the cache."""
    cdef c.KernelRows stored = cached_rows(cache, slots)
    cdef c.Gram gram = gram_matrix(out)
    check_range(rows, stored.stride)
    if not stored.count <= gram.size == rows.shape[0]:
        raise ValueError("the Gram matrix must have a row for each of the rows")
    with nogil:
        c.cache_gather(&team.raw, stored, &rows[0], gram)
    team.work.add(KERNEL_VALUE, <double>stored.count * gram.size)  # a scattered read costs as much
    team.check()
