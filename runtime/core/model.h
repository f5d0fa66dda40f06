// The tables that the compiler writes for a model, and the runtime's calls that work from them.
//
// Whatever depends on the run-time sizes is a *formula*: an index into what `compute` fills in.
#pragma once

#include "runtime/core/call.h"
#include "runtime/core/error.h"
#include "runtime/core/extras.h"
#include "runtime/core/steps.h"

#include <linux/limits.h>

typedef enum {
    NNC_FUNCTION_PREPARE,
    NNC_FUNCTION_RUN,
    NNC_FUNCTION_EVALUATE,
    NNC_FUNCTION_GRADIENT,
    NNC_FUNCTION_UPDATE,
    NNC_FUNCTION_STEP,
    NNC_FUNCTION_COUNT
} nnc_function;

typedef struct {
    void (*run)(nnc_call *call);         // NULL if the model has no such function
    int workspace_bytes, largest_buffer; // formulas
    bool repeats;                        // whether it heeds nnc_call.steps
} nnc_plan;

// How a weight lies in the derived arena, once the runtime has packed it. Strides count elements.
typedef struct {
    size_t offset; // bytes
    int rank;
    int64_t extents[NNC_MAX_RANK], strides[NNC_MAX_RANK];
    int panel_axis; // or -1; its stride applies within a panel
    int64_t panel, panel_stride;
} nnc_packing;

// What inference, apart from `prepare`, reads of a weight in its arena.
typedef enum {
    NNC_READS_ALL,
    NNC_READS_ROWS, // by a gather, while its products read a derived copy
    NNC_READS_NOTHING,
} nnc_reading;

// How one device's code uses a variable.
typedef struct {
    size_t offset; // in its arena, which may differ from the descriptor's
    nnc_reading reading;
    const nnc_packing *packing; // if set, it needs nothing else
} nnc_usage;

typedef struct {
    nnc_plan plans[NNC_FUNCTION_COUNT];
    const nnc_plan *named_plans; // of the entries from NNC_ENTRY_COUNT on
    size_t arena_bytes[NNC_ARENA_COUNT];
    const nnc_usage *usages; // by variable; NULL if nothing needs more than the descriptor says
} nnc_program;

typedef struct {
    nnc_program program;
    size_t scratch_bytes;
    const char *(*missing_feature)(void);
} nnc_cpu_code;

// Those of one architecture are neighbours, and hold the kernels in order: those of NNC_SM_90A the
// first, which only Hopper runs, and those of any other all the rest. Where Hopper launches none of
// an image's kernels, it has no cubin for sm_90, and `cubin` equals `ptx`.
typedef struct {
    int architecture; // 80 for sm_80; 0 ends a list
    int kernel_count;
    const char *cubin, *ptx;
} nnc_image;

typedef struct {
    nnc_program program;
    int kernel_count;
    const char *const *kernel_names;
    const nnc_image *images; // oldest architecture first
} nnc_cuda_code;

typedef struct {
    const int *extents;
    int count;
    int low, end; // if the tensor has a `meaning`
} nnc_tensor_formulas;

typedef struct {
    const char *message; // with {left} and {right}
    int left, right;     // formulas
    bool exact;          // left == right; otherwise left >= right
    bool training_only, uses_targets, uses_time;
    const bool *binds; // by named entry: whether that takes all the sizes in it
} nnc_requirement;

typedef enum {
    NNC_INITIAL_CONSTANT, // first
    NNC_INITIAL_UNIFORM,  // from first to second
    NNC_INITIAL_NORMAL,   // with mean first and deviation second
    NNC_INITIAL_SPHERE,   // rows of `second` elements, in any direction, of length first
    NNC_INITIAL_MEAN,     // of each feature of the tensor `subject`; NaN until fitted
    NNC_INITIAL_DEVIATION,
} nnc_initial_kind;

struct nnc_initial {
    nnc_initial_kind kind;
    double first, second;
    int subject;
    // Whether the library's data replaces `kind`. `subject` is then -1, or the variable that stands
    // in for this one in files of the first release; if that is itself, the data does.
    bool embedded;
    size_t offset, first_piece; // in nnc_data, and among its digests
};

static inline bool nnc_is_fitted_kind(nnc_initial_kind kind)
{
    return kind == NNC_INITIAL_MEAN || kind == NNC_INITIAL_DEVIATION;
}

// The file is found and opened as the library is loaded, since by the time of `create` its name
// may lead elsewhere.
typedef struct {
    const char *name;
    int descriptor; // or -1
    char path[PATH_MAX];
} nnc_data_file;

void nnc_find_data_file(nnc_data_file *file);
void nnc_close_data_file(nnc_data_file *file);

// The embedded weights and constants, row-major.
typedef struct {
    size_t size;
    const nnc_grouping *groupings; // by variable; NULL if all are exact
    const char *bytes;             // in the library …
    nnc_data_file *file;           // … or else beside it
    uint64_t identity;             // in the file's header
    const uint64_t *digests;       // of each piece in the file
} nnc_data;

static inline const nnc_grouping *nnc_grouping_of(const nnc_data *data, int variable)
{
    return data->groupings ? &data->groupings[variable] : NULL;
}

// An i32 result that stays at INT32_MAX until a kernel lowers it to a sample's number.
typedef struct {
    const nnc_variable *variable;
    const char *text; // "has a token outside 0 to 28"
} nnc_fault;

typedef struct {
    nnc_plan chunk;
    nnc_plan start,
        step; // before the first chunk, and for one step of one sample; `run` may be NULL
} nnc_stream_plans;

// One variable of a stream's state. Its first axes are the members, if any, and the samples.
typedef struct {
    int offset, bytes; // formulas
} nnc_memory;

// Its formulas are its own. They take one more size, the position: 1 + the steps streamed so far.
typedef struct {
    int64_t horizon, period; // past the horizon, positions a period apart are alike; or 0
    int64_t stride;          // a sample may lag the others by multiples of this; or 0
    uint64_t signature;      // of the state's layout
    int formula_count;
    void (*compute)(const int64_t *sizes, int64_t *values);
    int bytes; // of the state
    const nnc_tensor_formulas *tensors;
    int lengths; // the tensor that says how many of a chunk's steps each sample has, or -1
    int memory_count;
    const nnc_memory *memories; // if there is a stride
    nnc_stream_plans cpu, cuda;
} nnc_streaming;

#define NNC_HASH_PRIME 0x100000001b3U // FNV's

// Weights of fewer bytes are not worth sharing, or keeping out of memory.
enum { NNC_LARGE_WEIGHTS = 1 << 20 };

struct nnc_model {
    const nnc_descriptor *descriptor;
    const nnc_cpu_code *cpu;        // or NULL
    const nnc_cuda_code *cuda;      // or NULL
    const nnc_streaming *streaming; // or NULL
    nnc_extras extras;
    uint64_t seed;
    const char *const *metadata; // keys and values in turn, then NULL
    const char *const *ignored;  // patterns of names that a file may hold besides, then NULL

    const int64_t *least_sizes; // 0 or 1 for each
    int binding_count;          // the caller's tensors, and those that are kept between phases
    int formula_count;
    void (*compute)(const int64_t *sizes, int64_t *values);
    const nnc_tensor_formulas *tensors;
    int requirement_count;
    const nnc_requirement *requirements;

    int variable_count; // the descriptor's, and the constants that follow them
    const nnc_initial *initials;
    nnc_data data;
    int fault_count;
    const nnc_fault *faults;
    const nnc_variable *loss, *learning_rate, *dropout_seed, *diverged; // or NULL
};

// Formulas saturate, so that absurd sizes fail a limit instead of wrapping around.
static inline int64_t nnc_sum(int64_t left, int64_t right)
{
    int64_t sum;
    if (!__builtin_add_overflow(left, right, &sum))
        return sum;
    return left < 0 ? INT64_MIN : INT64_MAX;
}

static inline int64_t nnc_product(int64_t left, int64_t right)
{
    int64_t product;
    if (!__builtin_mul_overflow(left, right, &product))
        return product;
    return (left < 0) == (right < 0) ? INT64_MAX : INT64_MIN;
}

static inline int64_t nnc_quotient(int64_t dividend, int64_t divisor)
{
    return divisor > 0 ? nnc_floor_divide(dividend, divisor) : 0;
}
