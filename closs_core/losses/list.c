/* The build lists the losses in CLOSS_LOSSES, as LOSS(name) for each. */
#include "losses/loss.h"

#define LOSS(name) extern const Loss LEVEL(name);
CLOSS_LOSSES
#undef LOSS

#define LOSS(name) &LEVEL(name),
const Loss *const LEVEL(losses)[] = {CLOSS_LOSSES NULL};
