/* The limit for a shuffled epoch: no permutation, no checks, no hand-off, and no batch is kept. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { AHEAD = 12, LINE = 64, SECOND_LEVEL = 2 };

struct job {
    const uint8_t *data;
    const int64_t *labels, *order;
    size_t rows, row_bytes, batch, to_unit, threads, number;
};

static void *gather(void *argument) {
    struct job job = *(struct job *)argument;
    uint8_t *x = aligned_alloc(LINE, job.batch * job.row_bytes * (job.to_unit ? 4 : 1));
    int64_t *y = malloc(job.batch * sizeof *y);
    for (size_t start = job.number * job.batch; start < job.rows; start += job.threads * job.batch) {
        for (size_t slot = 0; slot < job.batch && start + slot < job.rows; slot++) {
            if (start + slot + AHEAD < job.rows) {
                int64_t coming = job.order[start + slot + AHEAD];
                for (size_t at = 0; at < job.row_bytes; at += LINE) {
                    __builtin_prefetch(job.data + coming * job.row_bytes + at, 0, SECOND_LEVEL);
                    /* GCC removes a loop that holds only prefetches. */
                    __asm__ volatile("");
                }
                __builtin_prefetch(job.labels + coming, 0, SECOND_LEVEL);
            }
            const uint8_t *restrict row = job.data + job.order[start + slot] * job.row_bytes;
            if (job.to_unit) {
                float *restrict to = (float *)x + slot * job.row_bytes;
                for (size_t at = 0; at < job.row_bytes; at++) to[at] = row[at] * (1.0f / 255);
            } else {
                memcpy(x + slot * job.row_bytes, row, job.row_bytes);
            }
            y[slot] = job.labels[job.order[start + slot]];
        }
        /* Keeps the compiler from seeing that nobody reads the batch. */
        __asm__ volatile("" : : "r"(x), "r"(y) : "memory");
    }
    free(x);
    free(y);
    return NULL;
}

void epoch(const uint8_t *data, const int64_t *labels, const int64_t *order, size_t rows,
           size_t row_bytes, size_t batch, size_t to_unit, size_t threads) {
    struct job jobs[threads];
    pthread_t workers[threads];
    for (size_t n = 0; n < threads; n++) {
        jobs[n] = (struct job){data, labels, order, rows, row_bytes, batch, to_unit, threads, n};
        if (n > 0) pthread_create(&workers[n], NULL, gather, &jobs[n]);
    }
    gather(&jobs[0]);
    for (size_t n = 1; n < threads; n++) pthread_join(workers[n], NULL);
}
