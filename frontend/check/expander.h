// The compile-time interpreter that turns statements into the layer graph.
#pragma once

#include "frontend/builtins/builtin.h"

// How the prelude defines a built-in must not decide whether a model is accepted. So what happens
// within it counts only towards a limit on memory.
enum {
    MAX_OPERATIONS = 50000, // layers, of which those of a call of the prelude count as one
    MAX_STEPS = 500000,     // expressions evaluated and calls made
    MAX_PRELUDE_MEGABYTES = 420,
    MAX_DEPTH = 2500, // of expressions and calls together, through every def
    MAX_CALL_DEPTH = 100,
    MAX_NAME_LENGTH = 200, // of one level
};

// A built-in or a def.
typedef struct {
    const char *name;
    StringList parameters;
    bool *takes_partial; // by parameter
    unsigned *demands;   // by parameter of a def: a bit for each word of its type
    bool is_variadic;
    const Builtin *builtin;
    const Statement *definition;
    bool in_prelude;
    bool is_broken; // its definition had errors
    int order;      // of its statement; it sees only what came before
} Callee;

typedef struct {
    Name name; // if given by name
    Value value;
} Passed;

typedef LIST(Passed) PassedList;

// A call without its first argument.
typedef struct {
    const Callee *callee;
    PassedList arguments;
    Span span;
} Link;

struct Partial {
    LIST(Link) links;
};

typedef struct {
    Value value;
    Span span;
    int order;
} Binding;

// The name that `repeat(i: n, …)` gives to a copy's number.
typedef struct Counter {
    const char *name;
    Binding binding;
    const struct Counter *outer;
} Counter;

typedef struct Scope Scope; // see notation.h

// The top level, or one call of a def.
typedef struct Frame {
    struct Frame *caller;
    const Callee *callee;
    Call *call;
    Span span;    // of the call
    Site *site;   // in the prelude: the user's call
    Label *label; // what `name =` is relative to
    // For bindings and arguments, which take more memory than the layers. A def's ends with its
    // call.
    Arena *scratch;
    Table bindings;
    StringList names;
    const Counter *counter;
    const Scope *scope; // within index notation
    LayerList states;   // and statistics
    LayerList checks;   // what `require` has left to the run time
    int depth;
} Frame;

// The scan whose cell is being expanded.
typedef struct Cell {
    Layer *steps;
    bool reverse;
    const struct Cell *outer;
    int state_count; // with those that had errors
    LayerList states;
} Cell;

// What a call hands down to all the layers within it.
typedef struct {
    Label *statement; // where calls are counted
    const Initializer *initializer;
    bool initializes_scales; // `init =` was given to a built-in layer itself
    bool frozen;
    const char *copy;   // what the `suffix` of a `repeat` adds to parameter names, such as "_l0"
    const char *suffix; // what follows that
    Cell *cell;
    const Cell *innermost; // also under an `each_step`, which hides the cell
} Context;

struct Expander {
    Arena *arena;
    Graph *graph;
    Diagnostics *diagnostics;
    StatementList statements;

    Table builtins, definitions; // Callees by name; the prelude counts as built in
    StringList function_names;
    Table overrides; // expressions from -D, by name
    Table parameters_by_name;

    Frame top;
    Frame *frame;
    Context context;
    int order; // of the top-level statement at hand
    const Statement *model, *ensemble;
    bool in_train;

    int operations, steps, depth;
    size_t prelude_bytes; // that the calls of the prelude have taken
    bool halted;          // a limit was passed
};

// ---- messages.c ----

// Errors in the prelude are shown at the user's call.
Span user_span(const Expander *expander, Span span);
// Adds a note for each def that is being expanded.
void expander_error(Expander *expander, Span span, const char *format, ...) PRINTF_LIKE(3, 4);
// "it has more than `limit` `what`".
void expander_halt(Expander *expander, Span span, int limit, const char *what);
void report_unknown_name(Expander *expander, Name name);
void report_unknown_function(Expander *expander, Name name);
const char *describe_value(const Expander *expander, Value value);

// ---- synonyms.c ----

// These add a help to the latest error, by meaning or else by spelling.
void suggest_function(Diagnostics *diagnostics, const char *name, StringList known);
bool suggest_argument(Diagnostics *diagnostics, const char *name, StringList known);

// ---- evaluate.c ----

const Binding *find_binding(const Expander *expander, const char *name);
void bind_name(Expander *expander, Name name, Value value);
// Counts one step of work, and says whether the limits allow it.
bool take_step(Expander *expander, Span span);
Value evaluate(Expander *expander, const Expression *expression);
// Also allows option words.
Value evaluate_argument(Expander *expander, const Expression *expression);
// For that parameter of the callee, which may take a partial call; -1 for none in particular.
Value evaluate_for(Expander *expander, const Callee *callee, int parameter,
                   const Expression *expression);
// The branch of an `if` that a number chooses, or NULL after an error.
const Expression *choose_branch(Expander *expander, const Expression *conditional, Value condition);
Value evaluate_call(Expander *expander, const Callee *callee, const Expression *call);
Value apply_partial(Expander *expander, const Partial *partial, Value x);

// ---- notation/scope.c ----

// What `y[indices] = formula` defines.
Value evaluate_indexed(Expander *expander, const Expression *indices, const Expression *formula);
Value evaluate_subscript(Expander *expander, const Expression *subscript);
// An index's number, or an absent value if no index has that name.
Value evaluate_index(Expander *expander, Name name);
// Whether the call is a sum or the like over indices.
bool reduces_over_indices(const Expander *expander, const Expression *call);
Value evaluate_reduction(Expander *expander, const Expression *reduction);

// ---- calls.c ----

Value invoke(Expander *expander, const Callee *callee, PassedList arguments, Span span);
// For a statement that adds layers by itself.
Call begin_call(Expander *expander, const char *function, Span span, Label *label);

// ---- demands.c ----

// What the words of a parameter's type ask of its argument. Reports those that it does not know.
unsigned read_demands(Expander *expander, const Expression *type);
bool takes_any_word(unsigned demands);
// Within `each_step` or `scan`, lines up the arguments that must have a kind.
void line_up_demanded(Call *call, const Callee *callee);
// Checks the call's argument at that position, and converts it in place.
void meet_demands(Call *call, size_t position, unsigned demands);
// A def that took the steps of a sequence for ff gives a sequence again.
Value restore_sequence(Call *call, Value given, Value taken, Value result);

// ---- require.c ----

// Returns an error, or nothing.
Value expand_require(Expander *expander, const Statement *statement);
// The result of a def, which now cannot be had without the frame's checks.
Value add_checks_to(const Frame *frame, Value result);

// ---- layer.c ----

// After the user's call of a def in the prelude, which took that much memory.
void count_prelude_call(const Call *call, size_t bytes);

// ---- functions.c ----

void register_builtins(Expander *expander);
void define_function(Expander *expander, const Statement *statement);
const Callee *find_function(const Expander *expander, const char *name);
// The position of the parameter that an argument is for, or -1. `position` counts from 0.
int callee_parameter(const Callee *callee, const char *name, size_t position);

// ---- parameters.c ----

Label *add_label(Expander *expander, Label *parent, const char *part);
// Calls until end_counting are counted together, under `part` if it is not NULL. Returns the
// statement label to restore.
Label *begin_counting(Expander *expander, Label *parent, const char *part);
void end_counting(Expander *expander, Label *outer);
// That of a `param` or a `statistic` statement, by its role.
Layer *add_declared_parameter(Call *call, Role role, const char *name, Shape shape,
                              Initializer initializer);
// Names the parameters from `first` on, when their statement has ended, and shares those that
// agree.
void name_parameters(Expander *expander, size_t first);

// ---- imports.c ----

// The statements, with the defs and consts of each imported file in the place of its `import`.
StatementList resolve_imports(Arena *arena, const Source *source, StatementList statements,
                              Diagnostics *diagnostics);

// ---- ports.c ----

// After a colon, ff, rnn and the like are the types even if a def has taken the name.
const Declared *evaluate_type(Call *call, const Expression *expression);
Value expand_data(Call *call, const Statement *statement, Role role);
Value add_output(Call *call, const Statement *statement, Value value);
Value expand_size_statement(Call *call, const Statement *statement);

// ---- objectives.c ----

Value expand_metric(Expander *expander, const Statement *statement);
Value expand_train(Expander *expander, const Statement *statement);
// After the last statement: adds the sum of the losses, and an accuracy.
void finish_objectives(Expander *expander);

// ---- entries.c ----

void expand_entry(Expander *expander, const Statement *statement);

// ---- statements.c ----

void expand_statement(Expander *expander, const Statement *statement);
// In the def's own frame.
Value expand_body(Expander *expander, const Statement *definition);

// ---- builtins/partials.c ----

const Partial *as_partial(Call *call, Value partial);
// The partial call's calls are named within this call's name, under `part` if it is not NULL.
Value apply_within(Call *call, const Partial *partial, Value x, const char *part);
// What a partial call made of `steps`, as a sequence.
Layer *collect_steps(Call *call, const Layer *steps, Value result);

// ---- builtins/cells.c ----

Layer *add_state(Call *call, const Declared *declared, Value initial);
Layer *add_next_state(Call *call, Layer *state, Value next);
// NULL if the function at hand has none for it.
Node *scan_of_state(const Lowering *at, const Layer *state);

// ---- builtins/statistics.c ----

// `statistic' = next`.
Layer *add_next_statistic(Call *call, Layer *statistic, Value next);
