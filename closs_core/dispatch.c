/* Which of the compiled SIMD levels this processor can run. */
#include "level.h"

extern const Level level_baseline, level_avx2;

const Level *available_level(int index) {
#ifdef CLOSS_HAVE_AVX2
    if (index == 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &level_avx2;
#endif
    return index == 0 ? &level_baseline : NULL;
}
