// The commands of nnc. Each has a file in this folder.
#pragma once

#include "driver/context.h"

typedef struct {
    const char *usage; // after "nnc"
    const char *summary;
    const char *examples;
    bool (*run)(Context *context);
} Command;

extern const Command commands[COMMAND_COUNT];

bool command_compile(Context *context);
bool command_check(Context *context);
bool command_fmt(Context *context);
bool command_plan(Context *context);
bool command_explore(Context *context);
bool command_run(Context *context);
bool command_train(Context *context);
bool command_evaluate(Context *context);
bool command_verify(Context *context);
bool command_bench(Context *context);
bool command_info(Context *context);
bool command_extract(Context *context);
bool command_report(Context *context);

void print_overview(FILE *stream);
void print_help(Arena *arena, CommandKind command);
void print_manual(Arena *arena);
void print_completion(Arena *arena);
// "--batch N", and what it does, with its default.
const char *option_synopsis(Arena *arena, const Option *option);
const char *option_meaning(Arena *arena, const Option *option);
