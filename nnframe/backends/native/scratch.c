#include "scratch.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
    void *memory;
    long floats;
} Buffer;

static pthread_key_t key;

static void free_buffers(void *buffers) {
    for (int slot = 0; slot < SCRATCH_SLOTS; slot++) free(((Buffer *)buffers)[slot].memory);
    free(buffers);
}

int scratch_init(void) {
    return pthread_key_create(&key, free_buffers);
}

static float *fail(Call *call) {
    call->out_of_memory = true;
    return NULL;
}

float *scratch(Call *call, Slot slot, long floats) {
    Buffer *buffers = pthread_getspecific(key);
    if (!buffers) {
        buffers = calloc(SCRATCH_SLOTS, sizeof *buffers);
        if (!buffers || pthread_setspecific(key, buffers)) {
            free(buffers);
            return fail(call);
        }
    }
    Buffer *buffer = &buffers[slot];
    if (floats >= buffer->floats) {
        free(buffer->memory);
        *buffer = (Buffer){0};
        if (posix_memalign(&buffer->memory, 64, (floats + 1) * sizeof(float))) return fail(call);
        buffer->floats = floats + 1;
    }
    return buffer->memory;
}
