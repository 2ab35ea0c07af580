#include "scratch.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
    void *memory;
    long floats;
} Room;

static pthread_key_t key;

static void free_rooms(void *rooms) {
    for (int slot = 0; slot < SCRATCH_SLOTS; slot++) free(((Room *)rooms)[slot].memory);
    free(rooms);
}

int scratch_init(void) {
    return pthread_key_create(&key, free_rooms);
}

static float *fail(Call *call) {
    call->out_of_memory = true;
    return NULL;
}

float *scratch(Call *call, Slot slot, long floats) {
    Room *rooms = pthread_getspecific(key);
    if (!rooms) {
        rooms = calloc(SCRATCH_SLOTS, sizeof *rooms);
        if (!rooms || pthread_setspecific(key, rooms)) {
            free(rooms);
            return fail(call);
        }
    }
    Room *room = &rooms[slot];
    if (floats >= room->floats) {
        free(room->memory);
        *room = (Room){0};
        if (posix_memalign(&room->memory, 64, (floats + 1) * sizeof(float))) return fail(call);
        room->floats = floats + 1;
    }
    return room->memory;
}
