// Gradients and the rules' moments decay into denormals, which are slow on x86. Kernels therefore
// run with them flushed to zero, and the caller's mode is put back afterwards.
#pragma once

#include <stdint.h>

#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 1 << 15 | 1 << 6 }; // These are MXCSR's FTZ and DAZ bits.

static inline uint64_t float_mode(void) {
    return __builtin_ia32_stmxcsr();
}

static inline void set_float_mode(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}
#else
enum { FLUSH_DENORMALS = 0 };

static inline uint64_t float_mode(void) {
    return 0;
}

static inline void set_float_mode(uint64_t mode) {
    (void)mode;
}
#endif
