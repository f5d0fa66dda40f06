// Prints the most bytes a second that this core reads from memory, in one stream or in a few.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

typedef uint64_t Line __attribute__((vector_size(64)));

enum { BYTES = 512 << 20, LINES = BYTES / sizeof(Line), HUGE_PAGE = 2 << 20, AHEAD = 32 };

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// One number of each cache line, since the whole line comes with it.
static double rate(const volatile Line *lines, size_t streams, size_t ahead)
{
    double start = thread_seconds();
    for (size_t line = 0; line < LINES / streams; line++)
        for (size_t stream = 0; stream < streams; stream++) {
            const volatile Line *next = lines + stream * (LINES / streams) + line;
            if (ahead)
                __builtin_prefetch((const Line *)next + ahead);
            (void)*(const volatile uint64_t *)next;
        }
    return BYTES / (thread_seconds() - start);
}

int main(void)
{
    Line *lines = aligned_alloc(HUGE_PAGE, BYTES);
    if (!lines)
        return 1;
    madvise(lines, BYTES, MADV_HUGEPAGE);
    memset(lines, 1, BYTES);
    double best = 0;
    for (int round = 0; round < 3; round++)
        for (size_t streams = 1; streams <= 4; streams *= 2)
            for (size_t ahead = 0; ahead <= AHEAD; ahead += AHEAD) {
                double found = rate(lines, streams, ahead);
                best = found > best ? found : best;
            }
    printf("%.0f\n", best);
    free(lines);
}
