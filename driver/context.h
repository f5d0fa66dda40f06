// What one command, or one call of libnnc, shares. Functions that take it report their own errors.
#pragma once

#include "driver/options.h"
#include "driver/ranks.h"
#include "runtime/types.h"
#include "support/data/data.h"
#include "support/diagnostics.h"
#include "support/watcher.h"

#include <jansson.h>

enum { STATUS_OK = 0, STATUS_FAILED = 1, STATUS_MISUSED = 2, STATUS_SIGNALLED = 128 };

// Nothing below cli/ prints. The command's listener does, and libnnc's keeps what it is told.
typedef struct Listener Listener;
struct Listener {
    void (*messages)(Listener *listener, const Diagnostics *diagnostics);
    void (*output)(Listener *listener, const char *text);
    // A NULL step means that the compilation has ended.
    void (*progress)(Listener *listener, const char *step, int64_t done, int64_t total);
};

typedef struct Context {
    Arena *arena;
    Diagnostics diagnostics;
    Options options;
    ArrayList arrays; // a program's own data, which options name as they would files
    Ranks ranks;
    const nnc_options *instance_options; // a program's, in place of --device, --threads and --seed
    Listener *listener;
    struct Calibration *calibration; // what --calibrate has found so far
    int failure_status;              // if not STATUS_FAILED
    nnc_status library_status;       // if it was a model's call that failed
} Context;

Context context_create(Arena *arena, Listener *listener);

// These report an error and return false: for a bad model or bad data, and for bad usage.
bool fail(Context *context, const char *format, ...) PRINTF_LIKE(2, 3);
bool misuse(Context *context, const char *format, ...) PRINTF_LIKE(2, 3);
// Fails with `error` unless that is NULL.
bool succeeded(Context *context, const char *error);
// After an error about `word`: offers the closest of the candidates, or else lists them.
bool suggest(Context *context, const char *word, StringList candidates);

// Hands the messages so far to the listener, as is due before long work.
void deliver_messages(Context *context);
// Delivers a notice, after any pending warnings.
void notify(Context *context, const char *format, ...) PRINTF_LIKE(2, 3);

// Tells the listener what a compilation is doing, and that it is over.
void begin_step(Context *context, const char *step);
void end_steps(Context *context);
// One that tells it how far a step has come.
Watcher progress_watcher(Context *context);

// One that reads tables as the options say.
DataReader data_reader(Context *context);

// To the -o file if there is one, and otherwise to the listener.
bool write_result(Context *context, const char *text);

// Fails, for a model that --stream was asked of. `refusal` is the compiler's, or NULL.
bool refuse_stream(Context *context, const char *refusal);

const char *join_words(Arena *arena, StringList words, const char *separator);
// 1234567 as "1.23 M" before the unit.
const char *quantity_text(Arena *arena, double amount, const char *unit);
// Puts a new reference under the rescue, until it is let go. NULL means that memory ran out.
json_t *json_hold(json_t *value);
void json_let_go(json_t *value);
// These take the reference to `value`. The first gives one line; the second takes jansson's flags.
const char *json_text(Arena *arena, json_t *value);
const char *json_text_as(Arena *arena, json_t *value, size_t flags);
json_t *words_json(StringList words);
double seconds_now(void);
