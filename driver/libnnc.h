// libnnc: the compiler, for a program to call. docs/libnnc.md describes it.
//
// It never prints or exits. A context serves one thread at a time, and any number may work at once.
#pragma once

#include "runtime/descriptor.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

const char *nnc_version(void); // "0.1.0"

// ---- Contexts ----

// Holds what its latest call had to say. Those results last until its next call.
typedef struct nnc_context nnc_context;

// Returns NULL if there is no memory, and the calls below then return NNC_ERROR_MEMORY.
nnc_context *nnc_context_create(void);
void nnc_context_destroy(nnc_context *context);

typedef enum {
    NNC_MESSAGE_ERROR,
    NNC_MESSAGE_WARNING,
    NNC_MESSAGE_NOTE,  // a fact about the latest error or warning
    NNC_MESSAGE_HELP,  // a way to fix it
    NNC_MESSAGE_NOTICE // a choice that was made, such as the device
} nnc_message_kind;

typedef struct {
    nnc_message_kind kind;
    const char *text;
    const char *path;  // of the source that it points into; if NULL, the rest is 0
    int line, column;  // from 1; a column is a character
    size_t begin, end; // the bytes of the source that it is about
} nnc_message;

const nnc_message *nnc_messages(const nnc_context *context, size_t *count);
// All of them as the command shows them, with the lines that they point at.
const char *nnc_messages_text(const nnc_context *context);
// What --emit and --dump-ir would have printed.
const char *nnc_output(const nnc_context *context);

typedef struct {
    const char *step;    // in words, such as "planning for CUDA"
    int64_t done, total; // of its parts; both 0 if it has none
} nnc_progress;

// Called on the thread that compiles, as each step starts and as its parts finish.
typedef void nnc_progress_function(const nnc_progress *progress, void *data);
void nnc_on_progress(nnc_context *context, nnc_progress_function *function, void *data);

// ---- Compiling ----

// A list of these ends with a NULL name. A NULL list is empty.
typedef struct {
    const char *name, *value;
} nnc_setting;

typedef struct {
    const char *path;             // a .nn, .onnx or .ir file
    const char *text;             // if not NULL, stands for that file, which is model.nn if unnamed
    const nnc_setting *constants; // {"units", "64"}
    const nnc_setting *options;   // the command's: {"--precision", "f64"}, {"--strict", NULL}
} nnc_source;

// Writes a library and its header, as `nnc -o library_path` does. The path may be NULL with --emit
// or --dump-ir.
nnc_status nnc_compile(nnc_context *context, const nnc_source *source, const char *library_path);

// A library and an instance of it, to be used through the descriptor's calls.
typedef struct {
    const nnc_descriptor *library;
    nnc_instance *instance;
    void *handle; // from dlopen
} nnc_model;

// Compiles for the device that `options` choose, and makes an instance with them. They may be NULL.
// The source's path may also name a compiled library. The model does not need the context to last.
nnc_status nnc_load(nnc_context *context, const nnc_source *source, const nnc_options *options,
                    nnc_model *model);
// Zeroes the model. One that failed to load is zero already, and may be unloaded too.
void nnc_unload(nnc_model *model);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
