// What the parts of the kernel decoder share. Each PTX instruction becomes one or more steps for
// the machine, so that the machine needs few variants: modifiers and small types are extra steps.
#pragma once

#include "tests/gpusim/machine/handlers.h"
#include "tests/gpusim/ptx/program.h"

typedef struct {
    Row row;
    Width width;
} Location;

typedef enum {
    OPERAND_SINK,
    OPERAND_REGISTER,
    OPERAND_LITERAL,
    OPERAND_VECTOR,
    OPERAND_ADDRESS,
} OperandKind;

typedef struct Operand {
    OperandKind kind;
    Location value;  // of a register, or of an address's base; else WIDTH_NONE
    Literal literal; // also an address's offset, and the address of a variable
    Space space;     // of the variable that it names, if any
    bool negated;
    LIST(struct Operand *) items; // of a vector, or the coordinates after a tensor map
    const struct Operand *second; // after a `|`
} Operand;

typedef enum { NAME_REGISTER, NAME_REGISTERS, NAME_VARIABLE, NAME_LABEL } NameKind;

typedef struct {
    NameKind kind;
    Location value;
    Location *registers; // of `%r<count>`, each made when it is first used
    uint32_t count;
    Space space;
    uint64_t address;    // or a label's position
    const char *targets; // the text of a label's `.branchtargets`
} Name;

typedef struct Scope {
    Table names;
    struct Scope *outer;
} Scope;

enum { MAX_MODIFIERS = 16, MAX_OPERANDS = 8, SCRATCH_ROWS = 48 };

// The instruction being decoded. Modifiers are removed as they are understood.
typedef struct {
    Lexer start;
    Token opcode, modifiers[MAX_MODIFIERS];
    unsigned modifier_count;
    Operand operands[MAX_OPERANDS];
    unsigned operand_count;
    Row guard;
    Mask guard_flip;
    Category category;
    size_t first_step;
    unsigned scratch_used;
} Statement;

typedef struct {
    size_t position;
    Token label;
    const Scope *scope;
    Lexer where;
} Jump;

typedef struct {
    Details *details;
    Operand targets;
} VectorLoad;

// The narrow registers that the statement from step `position` names.
typedef struct {
    size_t position;
    Watch all;
} RegisterUses;

typedef struct {
    Program *program;
    Kernel *kernel;
    Arena *arena; // until the kernel is decoded
    Lexer lexer;
    Scope *scope;
    Statement statement;
    LIST(Jump) jumps;
    LIST(VectorLoad) vector_loads;
    LIST(const WarpgroupProduct *) products;
    LIST(RegisterUses) register_uses;
    Table mentions; // row → how often the text names that register
    Table constants, operations, module_names;
    // Widths do not share rows, so that a step never disturbs the lanes of a path that waits.
    Row scratch[SCRATCH_ROWS][WIDTH_WIDE + 1];
    Row next_predicate;
    uint32_t shared_end, dynamic_shared_alignment;
    unsigned call_depth;
} Decoder;

// names.c: scopes, and where named things lie.
void scope_open(Decoder *decoder, Scope *outer);
Name *scope_define(Decoder *decoder, Token name, Name meaning);
Name *scope_find(const Scope *scope, Token name);
Location new_register(Decoder *decoder, Width width);
Location constant(Decoder *decoder, uint64_t bits, Width width);
Location parameter_value(Decoder *decoder, uint32_t offset, Type type);
Name place_local(Decoder *decoder, Declaration declaration);
Name place_shared(Decoder *decoder, Declaration declaration);
Operand read_operand(Decoder *decoder);

// steps.c: modifiers, operands and the steps that are made of them.
_Noreturn void reject_statement(const Decoder *decoder, const char *problem);
bool take(Decoder *decoder, const char *modifier);
// Takes the first modifier that is among some space-separated choices. Returns "" without one.
const char *take_any(Decoder *decoder, const char *choices);
void take_all(Decoder *decoder, const char *choices);
// Rejects the statement before sm_90, or with `exactly` on any target but sm_90a.
void require_architecture(const Decoder *decoder, bool exactly);
Type take_type(Decoder *decoder);
Type type(const char *name);
const Operand *operand(const Decoder *decoder, unsigned index);
Location value_of(Decoder *decoder, const Operand *source, Width width);
// Fills the bits above an 8- or 16-bit value as its type says, and widens it if need be.
Location extend(Decoder *decoder, Location value, Type type, Width width);
Location scratch(Decoder *decoder, Width width);
// The result is valid until the next step is added.
Instruction *add_step(Decoder *decoder, Handler *run);
const Operation *find_operation(const Decoder *decoder, const char *name, const char *type);
void index_operations(Decoder *decoder);
Location apply(Decoder *decoder, const char *name, const char *type, const Location operands[4]);
#define APPLY(decoder, name, type, ...) apply(decoder, name, type, (const Location[4]){__VA_ARGS__})
// Makes the last step round as a modifier such as "rz" says.
void round_last_step(Decoder *decoder, const char *mode);
// If the last step made `value`, it now writes the register instead: do not use `value` again.
void assign(Decoder *decoder, const Operand *target, Location value, Type type);

typedef void Translator(Decoder *decoder);
// arithmetic.c
Translator translate_arithmetic, translate_with_carry, translate_dot_product, translate_comparison,
    translate_set, translate_test, translate_selection, translate_move, translate_conversion;
// transfers.c
Translator translate_load, translate_store, translate_atomic, translate_reduction,
    translate_address_conversion, translate_copy, translate_load_matrices, translate_store_matrices,
    translate_matrix_product, translate_hint;
Address address_of(Decoder *decoder, unsigned index, Space space, unsigned size);
void source_rows(Decoder *decoder, unsigned index, unsigned count, Width width, Row *rows);
void result_rows(Decoder *decoder, unsigned count, Row *rows);
// Takes the type of both operands.
MatrixTypes take_matrix_types(Decoder *decoder);
// For all the lanes of a warp together. `detail` becomes the step's immediate.
void add_matrix_step(Decoder *decoder, Handler *run, const Details *details, unsigned detail);
// collectives.c
Translator translate_barrier, translate_shuffle, translate_vote, translate_warp_reduction,
    translate_active_mask, translate_election, translate_fence;
// asynchronous.c
Translator translate_mbarrier, translate_arrival_of_copies, translate_bulk_copy,
    translate_cluster_address, translate_grid_dependency;
// warpgroups.c
Translator translate_warpgroup, translate_register_limit;

// watches.c
void note_register_uses(Decoder *decoder);
void add_watches(Decoder *decoder);

// unused.c: a register that only a load names is never used.
void note_mention(Decoder *decoder, Location value);
void find_unused_elements(Decoder *decoder);

// rank.c: orders the steps so that diverged lanes meet again as soon as they can.
void rank_steps(Kernel *kernel, Arena *arena);
