// Each thread has its own scratch buffers.
#pragma once

#include "call.h"

typedef enum { PACKED_A, PACKED_B, KERNEL_SCRATCH, PARTIAL_SUMS, PREPACKED, SCRATCH_SLOTS } Slot;

// The buffer is aligned and lasts between calls, but loses its contents when it grows. On NULL the
// kernel should just return, and the op then raises MemoryError.
float *scratch(Call *call, Slot slot, long floats);

// The module calls this once, before any op. It returns 0 or an errno.
int scratch_init(void);
