// The state behind the driver API. One lock guards all of it.
#pragma once

#include "support/writer.h"
#include "tests/gpusim/machine/launch.h"
#include "tests/gpusim/ptx/program.h"

#include <cuda.h>
#include <pthread.h>

enum { MAX_DEVICES = 8, MAX_THREADS = 1024, DEFAULT_SHARED_BYTES = 48 * 1024 };

typedef struct {
    int architecture; // 90 for sm_90
    int processors, threads_per_processor, shared_kilobytes;
} Card;

typedef struct {
    Card card;
    int driver_version, device_count;
    uint64_t memory_bytes;
    long failing_call;
    const char *report_path;
    Checks checks;
} Settings;

typedef enum {
    WORK_LAUNCH,
    WORK_COPY,
    WORK_FILL,
    WORK_WAIT,
    WORK_TIMESTAMP,
    WORK_PRODUCT,
    WORK_CHILD
} WorkKind;

// Column-major. `leading` and `stride` count elements.
typedef struct {
    uint64_t address;
    int64_t leading, stride;
    bool transposed;
    bool narrow; // in the 16 bits that the product's arithmetic names
} ProductMatrix;

// Of cuBLAS: `count` times, c = alpha × a × b + beta × c.
typedef struct {
    int64_t m, n, k, count;
    ProductMatrix matrices[3];
    double alpha, beta;
    const char *arithmetic;    // "tf32"
    int digits, element_bytes; // binary digits of an operand
    uint64_t workspace, workspace_bytes;
} Product;

// One item of a stream or a graph.
typedef struct {
    WorkKind kind;
    bool from_graph;
    bool overlaps;  // a launch that may start before the kernel ahead of it has finished
    Time submitted; // whatever had run by then was waited for
    // Owned: a kernel's parameters, a Product, or the staged source of a copy.
    unsigned char *payload;
    size_t payload_size;
    union {
        struct {
            CUfunction function;
            Launch launch;
        };
        struct {
            uint64_t to, from, size;
            uint32_t pattern, pattern_size;
        };
        struct {
            CUstream stream;
            uint64_t position;
        };
        CUevent event;
    };
} Work;

struct CUstream_st {
    CUcontext context;
    bool blocking; // ordered with the default stream
    LIST(Work) queue;
    uint64_t submitted, completed;
    Time overlap_time; // for its next launch, if that may start early
    CUgraph capture;
    uint64_t captured, joined; // how many of its captured items another stream has waited for
};

struct CUevent_st {
    CUcontext context;
    unsigned flags;
    CUstream stream; // NULL until it is recorded
    uint64_t position;
    CUgraph capture;
    double milliseconds;
};

struct CUgraphNode_st {
    Work work;
    CUgraph child; // if set, the node runs this copy of a graph instead
    void **arguments;
    size_t number; // in its graph
    LIST(size_t) dependencies;
};

struct CUgraph_st {
    LIST(CUgraphNode) nodes;
    // While it is being captured.
    CUstream origin, last_stream; // the second added the last node
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
};

struct CUmod_st {
    CUcontext context;
    Program *program;
    Table functions;
};

struct CUfunc_st {
    CUmodule module;
    const Function *entry;
    const Kernel *kernel;         // NULL until it is needed
    int max_dynamic_shared_bytes; // -1 until it is set
    unsigned registers;           // of a thread; 0 without a cubin
};

// Only primary contexts exist.
struct CUctx_st {
    int device, retains;
    CUresult failure; // after a fault, the answer to everything
    CUstream default_stream;
    LIST(CUstream) streams; // destroyed ones too, until their work is done
    LIST(CUmodule) modules;
};

typedef enum {
    HANDLE_NONE,
    HANDLE_STREAM,
    HANDLE_EVENT,
    HANDLE_MODULE,
    HANDLE_FUNCTION,
    HANDLE_GRAPH,
    HANDLE_NODE,
    HANDLE_EXECUTABLE,
    HANDLE_BLAS,
    HANDLE_KIND_COUNT
} HandleKind;

typedef struct {
    const char *call;
    long count;
} Tally;

typedef struct {
    Arena *arena;
    Settings settings;
    bool initialised, forked;
    Heap heap;
    struct CUctx_st contexts[MAX_DEVICES];
    Table handles;
    // For the report. What a context takes with it was never released, and counts as leaked.
    long calls, graph_launches, allocation_calls, unreleased[HANDLE_KIND_COUNT];
    long unfreed_allocations, unfreed_bytes;
    const char *failed_call;
    LIST(Tally) tallies;
    Writer launches, products, faults;
} Driver;

// The API has no argument that could carry it.
extern Driver driver;

typedef enum {
    NEEDS_NOTHING,
    NEEDS_INIT,
    NEEDS_CONTEXT,
    NEEDS_SOUND_CONTEXT, // one in which nothing has faulted
} Needs;

// state.c
CUresult driver_enter(const char *call, Needs needs);
void driver_leave(const CUresult *entry);
void driver_lock(void);
// How often the program has made the call of that name, without its version. For tests to look up.
long gpusim_count_calls(const char *name);
// Opens every API function: takes the lock until it returns, and returns early if need be.
#define ENTER(needs)                                                                       \
    __attribute__((cleanup(driver_leave))) CUresult entry = driver_enter(__func__, needs); \
    if (entry)                                                                             \
    return entry
#define TRY(call)                  \
    do {                           \
        CUresult failure = (call); \
        if (failure)               \
            return failure;        \
    } while (0)

// Zeroed memory that is never reused, so that a stale handle is always recognised.
__attribute__((returns_nonnull)) void *handle_create(HandleKind kind, size_t size);
bool handle_is(const void *handle, HandleKind kind);
void handle_destroy(const void *handle, HandleKind kind);
void explain(const char *format, ...) PRINTF_LIKE(1, 2);
// Says on stderr why a call is refused, which the error code alone would not.
#define REFUSE(error, ...) (explain(__VA_ARGS__), (error))
// Explains too, and the context is lost.
void fail_context(CUcontext context, CUresult error, const char *message);

// settings.c
Settings settings_read(Arena *arena);

// context.c
CUcontext context_current(void);
CUresult context_wait(CUcontext context);

// stream.c
CUstream stream_create(CUcontext context, bool blocking);
CUresult stream_resolve(CUstream *stream);
// Takes over the payload.
CUresult stream_submit(CUstream stream, Work work);
CUresult stream_wait(CUstream stream, uint64_t position);
CUresult stream_synchronise(CUstream stream);

// capture.c
// Refuses what may not happen while a stream is being captured.
CUresult capture_forbid_on(CUstream stream, const char *what);
CUresult capture_forbid_unsafe(CUcontext context, const char *what);
CUresult capture_check_default_stream(CUstream stream);
CUresult capture_join(CUstream stream, CUevent event);

// graph.c
// With a payload of its own.
Work copy_work(Work work);
CUgraph graph_create(void);
// After every node so far, as the capture of a stream adds it.
void graph_append(CUgraph graph, CUstream stream, Work work);
void graph_destroy(CUgraph graph);

// module.c
CUresult function_decode(CUfunction function);
unsigned function_thread_limit(CUfunction function);
int function_dynamic_shared_limit(CUfunction function);
void module_discard(CUmodule module);

// kernel.c
CUresult launch_prepare(Work *work, const CUDA_KERNEL_NODE_PARAMS *parameters);
// Refuses a cooperative launch whose blocks do not all fit on the card.
CUresult launch_set_cooperative(Work *work, bool cooperative);
CUresult launch_check_overlap(void);
// Takes and returns the `overlap_time` of the stream.
Time launch_perform(CUcontext context, const Work *work, Time overlap_time);

// copy.c
void copy_perform(CUcontext context, const Work *work);

// product.c
// Of the matrix of that number as it lies in memory.
int64_t stored_rows(const Product *product, int matrix);
void product_perform(CUcontext context, const Work *work);

// report.c
void report_product(const Product *product, bool from_graph);
void report_fault(const char *message);
void report_launch(const Work *work, const Counters *counters);
// Writes the report now, as happens at exit. Tests may look this up by name.
void gpusim_write_report(void);
