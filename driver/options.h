// One table of options, which the command line, its help and libnnc all read.
#pragma once

#include "support/list.h"
#include "support/table.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    COMMAND_COMPILE,
    COMMAND_CHECK,
    COMMAND_FMT,
    COMMAND_PLAN,
    COMMAND_EXPLORE,
    COMMAND_RUN,
    COMMAND_TRAIN,
    COMMAND_EVALUATE,
    COMMAND_VERIFY,
    COMMAND_BENCH,
    COMMAND_INFO,
    COMMAND_EXTRACT,
    COMMAND_REPORT,
} CommandKind;
enum { COMMAND_COUNT = COMMAND_REPORT + 1 };

extern const char *const command_names[COMMAND_COUNT];

// What is not given is zero, unless its option has a default.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is one, and it is sorted by topic
typedef struct {
    const char *path;        // the one argument that is not an option
    const char *source_text; // if not NULL, it stands for the contents of that file
    Table given;             // the text that each option on the command line was given, by its name
    StringList more_paths;   // after the first, for fmt
    CommandKind command;
    bool help, only_check;

    // Compiling
    const char *output, *weights, *precision, *quantize, *blas, *cpu, *dump, *emit, *depfile,
        *graph, *tuning;
    const char *dump_form, *dump_function;
    StringList definitions, bindings, expectations, targets, archs, skipped_passes;
    StringList calibration_data;
    int64_t seed, stream_capacity, max_turns, trials;
    bool unoptimized, strict, no_train, no_stream, no_cache, keep_past, keep_types, tune;

    // Reading tables
    const char *encoding, *headed, *headless;

    // Pictures and sounds
    double white;
    int64_t rate;
    bool classes;

    // Running
    const char *device;
    StringList data, outputs, sizes;
    int64_t threads, batch, time, stream;
    const char *entry;
    double seconds;
    bool train, profile, json;

    // Looking inside
    StringList watches;
    const char *library;
    int64_t checked_samples;
    double tolerance;
    bool find_nan, layers;
    bool watches_layers; // no option: `nnc verify` sets it for its second build

    // Training
    const char *split, *log, *resume, *schedule;
    int64_t epochs, patience, warmup, decay_every;
    double learning_rate, decay;
    StringList validation, test;
    bool no_shuffle, partial;

    // Ensembles
    const char *samples, *members;
    StringList sweeps;
    int64_t member;
    bool summary;
} Options;

typedef enum {
    OPTION_FLAG,
    OPTION_TEXT,
    OPTION_OPTIONAL_TEXT, // only as --name=TEXT; alone it means "all"
    OPTION_CHOICE,        // one of the words in `value`, between bars
    OPTION_LIST,          // may be repeated, or followed by several values
    OPTION_WORDS,         // may be repeated, or hold several between commas
    OPTION_COUNT,         // from 1
    OPTION_NUMBER,        // from 0
    OPTION_REAL,          // above 0
} OptionKind;

typedef struct {
    const char *name;
    const char *value; // as help shows it
    size_t offset;     // in Options
    OptionKind kind;
    unsigned commands; // bit c is set if command c takes it
    const char *help;
    const char *preset; // the default, as it would be typed
    bool compiles;      // so it means nothing for a library that is already compiled
} Option;

// Ends with a null name.
extern const Option option_table[];

static inline bool option_applies(const Option *option, CommandKind command)
{
    return option->commands >> command & 1;
}

// NULL if the command does not take it.
const Option *find_option(const char *name, CommandKind command);

typedef struct Context Context;

// Gives the command's options their defaults.
void options_start(Context *context, CommandKind command);
// Sets an option of the current command as if it had been given. A flag's `text` is NULL or empty.
bool options_set(Context *context, const char *name, const char *text);
// What can be checked only once all are set.
bool options_check(Context *context);
// The text that the option was given ("" for a flag), or NULL.
const char *options_given(const Options *options, const char *name);
// The same, or else its default.
const char *options_text(const Options *options, const char *name);
// For "a,b": a and b.
StringList split_at(Arena *arena, const char *text, char separator);
