/* What the processor can run. Python asks the portable build before it loads any other. */
#include "kernels.h"

EXPORT bool supports_avx2(void) { return runs_avx2(); }
EXPORT bool supports_avx512(void) { return runs_avx512(); }
