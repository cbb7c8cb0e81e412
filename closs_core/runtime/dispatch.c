#include "runtime/base.h"

int closs_level;

#define NAME_IF_SUPPORTED(unused, level, is_supported) (is_supported) ? #level : NULL

/* A level needs all that those before it need, so the supported ones come first. */
const char *level_name(int index) {
    const char *names[] = {EACH_LEVEL(NAME_IF_SUPPORTED, ), NULL};
    return names[index];
}
