#include "level.h"

/* The build lists the losses in CLOSS_LOSSES, as LOSS(name) for each. */
#define LOSS(name) extern const Loss LEVEL(name);
CLOSS_LOSSES
#undef LOSS
#define LOSS(name) &LEVEL(name),
static const Loss *const losses[] = {CLOSS_LOSSES NULL};

extern const DesignOps LEVEL(dense_ops_f64), LEVEL(dense_ops_f32), LEVEL(csr_ops);
extern const CholeskyOps LEVEL(cholesky_ops_f64), LEVEL(cholesky_ops_f32);
void LEVEL(kernel_values_f64)(Team *, const Kernel *, Side, Side, const Sink *);
void LEVEL(kernel_values_f32)(Team *, const Kernel *, Side, Side, const Sink *);

#define QUOTE_(word) #word
#define QUOTE(word) QUOTE_(word)
#define ENTRY(result, name, ...) LEVEL(name),

const Level LEVEL(level) = {QUOTE(CLOSS_LEVEL),
                            losses,
                            {&LEVEL(dense_ops_f64), &LEVEL(dense_ops_f32)},
                            &LEVEL(csr_ops),
                            {LEVEL(kernel_values_f64), LEVEL(kernel_values_f32)},
                            {&LEVEL(cholesky_ops_f64), &LEVEL(cholesky_ops_f32)},
                            LEVEL_FUNCTIONS(ENTRY)};
