// Working memory that belongs to a thread.
#pragma once

#include "call.h"

typedef enum { PACKED_A, PACKED_B, KERNEL_SCRATCH, PARTIAL_SUMS, REUSED, SCRATCH_SLOTS } Slot;

// Aligned room that this thread keeps between calls; its contents are lost when it has to grow.
// On NULL, just return: the op then raises MemoryError.
float *scratch(Call *call, Slot slot, long floats);

// Call once, first. Returns 0 or an errno.
int scratch_init(void);
