/* The build precompiles this, since parsing it takes longer than compiling most files. */
#include <immintrin.h>
