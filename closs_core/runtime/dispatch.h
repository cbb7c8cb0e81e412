/* The choice of SIMD level. Most sources are compiled once for each level, with the level's name as a suffix on their
 * symbols. C code calls its own level's copy, LEVEL(name); Cython calls the chosen level's, DISPATCH(name). */
#pragma once

/* Declares every level's copy of a function or an object. */
#define PER_LEVEL(type, name) extern __typeof__(type) name##_baseline, name##_avx2

#ifdef CLOSS_HAVE_AVX2
#define DISPATCH(name) (*(closs_level ? &name##_avx2 : &name##_baseline))
#else
#define DISPATCH(name) name##_baseline
#endif

extern int closs_level; /* an index for level_name; set once, at import */

/* The levels that this processor can run, slowest first; null past the last. */
const char *level_name(int index);
