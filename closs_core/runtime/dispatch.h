/* The choice of SIMD level. Most sources are compiled once for each level, with the level's name as a suffix on their
 * symbols. C code calls its own level's copy, LEVEL(name); Cython calls the chosen level's, DISPATCH(name). */
#pragma once
#include "levels.h" /* from meson.build: EACH_LEVEL(F, name) is F(name, level, is_supported) for each, with commas */

#define LEVEL_COPY(name, level, is_supported) name##_##level
#define LEVEL_ADDRESS(name, level, is_supported) &name##_##level

/* Declares every level's copy of a function or an object. */
#define PER_LEVEL(type, name) extern __typeof__(type) EACH_LEVEL(LEVEL_COPY, name)

#define DISPATCH(name) (*((__typeof__(&name##_baseline)[]){EACH_LEVEL(LEVEL_ADDRESS, name)})[closs_level])

extern int closs_level; /* an index for level_name; set once, at import */

/* The levels that this processor can run, slowest first; null past the last. */
const char *level_name(int index);
