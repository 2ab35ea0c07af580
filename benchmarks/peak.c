// Prints the processor's float32 multiply-add peak in GFLOP/s, on argv[1] threads.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX2__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 12, STEPS = 10000000 }; // Enough independent sums to hide the latency of each.

typedef float Floats __attribute__((vector_size(4 * LANES)));

static void *multiply_and_add(void *unused) {
    static _Thread_local volatile Floats opaque;
    Floats sums[CHAINS], a = opaque, b = opaque;
    for (int i = 0; i < CHAINS; i++) sums[i] = opaque;
    for (long step = 0; step < STEPS; step++)
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * a + b;
    for (int i = 0; i < CHAINS; i++) opaque = sums[i];
    return unused;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    int count = argc > 1 ? atoi(argv[1]) : 1;
    pthread_t threads[count];
    double start = seconds();
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, multiply_and_add, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("%f\n", 2e-9 * LANES * CHAINS * STEPS * count / (seconds() - start));
}
