// Prints an epilogue for several points at once, each operation for all of them before the next.
//
// An elementary function, or a rounding to bytes, is a chain of 60 to 80 cycles. A processor looks
// far enough ahead to overlap only two of those by itself.
#include "codegen/cpu/emit/emitter.h"

// In all the copies together. More would only spill, and slow the C compiler.
enum { MOST_CHAINS = 8, MOST_SCALARS = 256 };

static bool is_long(const Scalar *scalar)
{
    Opcode opcode = scalar->opcode;
    return scalar->kind == SCALAR_POINTWISE &&
           (opcode == OP_ROUND || opcode == OP_EXP || opcode == OP_LOG || opcode == OP_LOG1P ||
            opcode == OP_TANH || opcode == OP_SIGMOID || opcode == OP_ERF ||
            opcode == OP_NORMAL_CDF);
}

bool interleaving_pays(const Nest *nest, int copies)
{
    int chains = 0;
    FOR_EACH (scalar, nest->scalars)
        chains += copies * is_long(scalar);
    return copies > 1 && chains > 0 && chains <= MOST_CHAINS && !nest->stage.guards.count &&
           (int)nest->scalars.count * copies <= MOST_SCALARS;
}

// The function of prelude/maths.h that interleaves the operation's own steps, or NULL.
static const char *function_for_each(const Emitter *emitter, const Scalar *scalar)
{
    if (scalar->kind != SCALAR_POINTWISE || scalar->element != emitter->nest->real)
        return NULL;
    return scalar->opcode == OP_SIGMOID      ? "nnc_sigmoid_each"
           : scalar->opcode == OP_NORMAL_CDF ? "nnc_normal_cdf_each"
                                             : NULL;
}

static void open_copies(Emitter *emitter, int copies, const char *point)
{
    writer_open_block(emitter->writer, "NNC_UNROLLED for (int copy = 0; copy < %d; copy++)",
                      copies);
    writer_append(emitter->writer, point);
}

void emit_interleaved_stores(Emitter *emitter, int copies, Scope varying, const char *point)
{
    Arena *arena = emitter->arena;
    ScalarList scalars = {0};
    FOR_EACH (store, emitter->nest->stage.stores) {
        scalar_collect(arena, store.value, &scalars);
        if (store.access.displacement)
            scalar_collect(arena, store.access.displacement, &scalars);
    }
    FOR_EACH (scalar, scalars) {
        EmittedScalar *value = emitter_value(emitter, scalar);
        if (!(value->needs & varying)) {
            natural_code(emitter, scalar);
            continue;
        }
        const char *each = arena_format(arena, "each_%s", value->name);
        bool is_vector = value->needs & axis_scope(emitter, emitter->vector_axis);
        writer_line(emitter->writer, "%s %s[%d];",
                    is_vector ? vector_type(emitter, scalar->element)
                              : scalar_type(scalar->element),
                    each, copies);
        const char *for_each = is_vector ? function_for_each(emitter, scalar) : NULL;
        open_copies(emitter, copies, scalar->kind == SCALAR_POINTWISE ? "" : point);
        writer_line(emitter->writer, "%s[copy] = %s;", each,
                    natural_code(emitter, for_each ? scalar->operands[0] : scalar));
        writer_close_block(emitter->writer);
        if (for_each)
            writer_line(emitter->writer, "%s(%s, %d);", for_each, each, copies);
        value->is_defined = true;
        value->is_vector = is_vector;
        value->name = arena_format(arena, "%s[copy]", each);
    }
    open_copies(emitter, copies, point);
    emit_stores(emitter);
    writer_close_block(emitter->writer);
}
