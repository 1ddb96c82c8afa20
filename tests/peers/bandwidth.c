// Prints the bytes a second at which THREADS read BYTES of memory over and over, in the best of several ways.
// benchmark_generation.py builds it.

#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

// As wide as the processor's vectors, since the compiler would keep a wider one in memory.
#if defined(__AVX512F__)
typedef uint64_t vector __attribute__((vector_size(64)));
#elif defined(__AVX2__)
typedef uint64_t vector __attribute__((vector_size(32)));
#else
typedef uint64_t vector __attribute__((vector_size(16)));
#endif

enum { LINE = 64, HUGE_PAGE = 2 << 20, PASSES = 4 };

// So that the compiler keeps the reads.
static volatile uint64_t kept;

// Reads `streams` equal parts side by side, and prefetches `ahead` bytes on, if that is not 0.
static uint64_t read_all(const char *start, size_t bytes, size_t streams, size_t ahead) {
    size_t part = bytes / streams / LINE * LINE;
    vector all = {0};
    for (size_t at = 0; at < part; at += LINE)
        for (const char *line = start + at; line < start + streams * part; line += part) {
            if (ahead) __builtin_prefetch(line + ahead);
            for (size_t piece = 0; piece < LINE / sizeof all; piece++) all ^= ((const vector *)line)[piece];
        }
    uint64_t sum = 0;
    for (size_t lane = 0; lane < sizeof all / sizeof sum; lane++) sum ^= all[lane];
    return sum;
}

int main(int count, char **arguments) {
    if (count != 3) return fputs("usage: bandwidth BYTES THREADS\n", stderr), EXIT_FAILURE;
    int threads = atoi(arguments[2]);
    size_t share = strtoull(arguments[1], NULL, 10) / threads / LINE * LINE, bytes = share * threads;
    char *memory = aligned_alloc(HUGE_PAGE, (bytes / HUGE_PAGE + 2) * HUGE_PAGE);
    if (!memory) return perror("bandwidth"), EXIT_FAILURE;
    madvise(memory, bytes, MADV_HUGEPAGE);
    // No two pages are alike, or a hypervisor could merge them.
    for (size_t at = 0; at < bytes / sizeof(uint64_t); at++) ((uint64_t *)memory)[at] = at * 0x9e3779b97f4a7c15;

    double best = 0;
    for (size_t streams = 1; streams <= 8; streams *= 2)
        for (size_t ahead = 0; ahead <= 1024; ahead += 1024) {
            double start = omp_get_wtime();
            for (int pass = 0; pass < PASSES; pass++) {
                uint64_t sum = 0;
#pragma omp parallel num_threads(threads) reduction(^ : sum)
                sum = read_all(memory + share * omp_get_thread_num(), share, streams, ahead);
                kept = sum;
            }
            double rate = PASSES * bytes / (omp_get_wtime() - start);
            if (rate > best) best = rate;
        }
    printf("%.0f\n", best);
}
