/* A run of memory that a matrix product asks for as it goes, so that the next rows arrive during the arithmetic on the
 * present ones. Requests made in a burst would overflow the processor's queue, and stall it just as reads do. */
#pragma once
#include "runtime/team.h"
#include "runtime/vector.h"

typedef struct {
    uintptr_t at;          /* not a pointer, since it may pass the end of the matrix, where a request does nothing */
    double bytes_per_term; /* the pace, for each multiply-add; 0 for no prefetching */
} Prefetch;

/* In each step of a product's inner loop: the cache lines in four vectors, which is what such a step reads. */
enum { REQUESTS = 4 * VECTOR_BYTES / CACHE_LINE };

/* The bytes from one request to the next, if a step does this many multiply-adds. */
INLINE uintptr_t request_stride(const Prefetch *p, double terms) {
    return p ? (uintptr_t)MIN(ceil(p->bytes_per_term * terms / REQUESTS), CACHE_LINE) : 0;
}

/* Asking twice for a line costs less than a branch would. */
INLINE void request_lines(uintptr_t *at, uintptr_t stride) {
    UNROLLED(int t = 0; t < REQUESTS; t++, *at += stride) __builtin_prefetch((const void *)*at, 0, 2);
}
