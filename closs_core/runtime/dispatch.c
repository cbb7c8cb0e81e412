#include "runtime/base.h"

int closs_level;

const char *level_name(int index) {
#ifdef CLOSS_HAVE_AVX2
    if (index == 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return "avx2";
#endif
    return index == 0 ? "baseline" : NULL;
}
