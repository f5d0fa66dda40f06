// Assignments to variables that the function also reads, as an optimizer's are.
//
// The new value is first given a buffer of its own. If no stage from its writer on still needs the
// old one, that buffer is the variable after all.
#include "passes/fuse/fuser.h"

#include <string.h>

Buffer *variable_buffer(Fuser *fuser, const Variable *variable)
{
    Buffer *buffer = table_get_pointer(&fuser->variable_buffers, variable);
    if (!buffer) {
        buffer = buffer_for_variable(fuser->arena, variable);
        table_put_pointer(&fuser->variable_buffers, variable, buffer);
    }
    return buffer;
}

Buffer *assignment_buffer(Fuser *fuser, const Variable *variable)
{
    if (!table_get_pointer(&fuser->variable_buffers, variable))
        return variable_buffer(fuser, variable);
    Buffer *staged = buffer_create(fuser->arena, variable->name, variable->element, variable->shape,
                                   variable->layout);
    table_put_pointer(&fuser->staged_buffers, variable, staged);
    return staged;
}

// (start + step) modulo the ring's length, for any start.
static const Scalar *slot_at(ScalarPool *pool, const Scalar *start, const Size *step,
                             const Size *slots)
{
    const Scalar *length = scalar_make(pool, (Scalar){SCALAR_INDEX, ELEMENT_I32, .index = slots});
    const Scalar *slot = scalar_binary(
        pool, OP_ADD, start, scalar_make(pool, (Scalar){SCALAR_INDEX, ELEMENT_I32, .index = step}));
    for (int round = 0; round < 2; round++) { // the first leaves it above -length
        const Scalar *turns = scalar_binary(pool, OP_DIVIDE, slot, length);
        slot =
            scalar_binary(pool, OP_SUBTRACT, slot, scalar_binary(pool, OP_MULTIPLY, turns, length));
        slot = round ? slot : scalar_binary(pool, OP_ADD, slot, length);
    }
    return slot;
}

static void fill_ring(Fuser *fuser, const Node *overwrite)
{
    ScalarPool *pool = &fuser->planner->scalars;
    const Node *steps = overwrite->operands[1], *start = overwrite->operands[2];
    Place ring = place_of(fuser, overwrite->operands[0]);
    const Size *slots = overwrite->shape.extents[overwrite->axis];
    const Size *zero = size_constant(fuser->sizes, 0);
    Site *site = open_site(fuser, steps, fuser->sites.count ? LIST_LAST(fuser->sites) : NULL);
    Index slot = site->index, in_start = site->index;
    for (int d = 0; d < start->shape.rank; d++)
        in_start.at[d] = size_is(start->shape.extents[d], 1) ? zero : in_start.at[d];
    const Scalar *first = lower_value(fuser, site, start, &in_start);
    const Size *step = slot.at[overwrite->axis];
    const Size *known = first->kind == SCALAR_CONSTANT ? size_plus(zero, first->number.integer)
                        : first->kind == SCALAR_INDEX  ? first->index
                                                       : NULL;
    slot.at[overwrite->axis] = known ? size_modulo(size_add(known, step), slots) : zero;
    Access access = access_at(ring, &slot);
    if (!known)
        access.displacement =
            displacement_of(pool, ring.buffer, overwrite->axis, slot_at(pool, first, step, slots));
    LIST_PUSH(fuser->arena, site->stage->stores,
              (Store){access, lower_value(fuser, site, steps, &site->index)});
}

void fill_rings(Fuser *fuser, const Function *function)
{
    FOR_EACH (node, function->nodes)
        if (node->opcode == OP_OVERWRITE) {
            provide(fuser, node->operands[1], USE_STORED); // since a step may come from a ring
            provide(fuser, node->operands[2], USE_REPEATED);
        }
    FOR_EACH (assignment, function->assignments)
        if (assignment.value->opcode == OP_OVERWRITE)
            fill_ring(fuser, assignment.value);
}

// Whether the load reads just the element that its own stage then replaces.
static bool is_replaced_here(const Stage *stage, const Scalar *load, const Buffer *staged)
{
    FOR_EACH (store, stage->stores)
        if (store.access.buffer == staged && !load->access.displacement && !stage->loop &&
            memcmp(store.access.index, load->access.index, sizeof load->access.index) == 0)
            return true;
    return false;
}

// Maps each staged buffer that can be its variable to the variable's buffer.
static Table choose_in_place(Fuser *fuser, const Function *function)
{
    Table in_place = {.arena = fuser->scratch}, written = {.arena = fuser->scratch};
    FOR_EACH (assignment, function->assignments) {
        const Buffer *staged = table_get_pointer(&fuser->staged_buffers, assignment.variable);
        if (staged)
            table_put_pointer(&in_place, staged, variable_buffer(fuser, assignment.variable));
    }
    FOR_EACH (stage, fuser->stages) {
        FOR_EACH (store, stage->stores) {
            // Several writers, or a loop, leave no one moment at which the value changes.
            if (stage->loop || table_get_pointer(&written, store.access.buffer))
                table_put_pointer(&in_place, store.access.buffer, NULL);
            table_put_pointer(&written, store.access.buffer, stage);
        }
        ScalarList loads = stage_loads(fuser->scratch, stage);
        FOR_EACH (load, loads) {
            const Buffer *staged =
                table_get_pointer(&fuser->staged_buffers, load->access.buffer->variable);
            if (staged && table_get_pointer(&written, staged) &&
                !is_replaced_here(stage, load, staged))
                table_put_pointer(&in_place, staged, NULL);
        }
    }
    return in_place;
}

static Stage *copy_stage(Fuser *fuser, Buffer *from, Buffer *to)
{
    Stage *stage = NEW(fuser->arena, Stage);
    Index index = {0};
    for (int d = 0; d < to->shape.rank; d++)
        index.at[d] = axes_add(fuser->sizes, &stage->axes, to->shape.extents[d]);
    Scalar load = {SCALAR_LOAD, from->element,
                   .access = access_at((Place){.buffer = from}, &index)};
    LIST_PUSH(fuser->arena, stage->stores,
              (Store){access_at((Place){.buffer = to}, &index),
                      scalar_make(&fuser->planner->scalars, load)});
    add_layer(fuser->arena, &stage->layers, to->variable->name);
    return stage;
}

void commit_assignments(Fuser *fuser, const Function *function)
{
    if (!fuser->staged_buffers.count)
        return;
    Table in_place = choose_in_place(fuser, function);
    FOR_EACH (stage, fuser->stages)
        stage_replace_buffers(&fuser->planner->scalars, stage, &in_place);
    FOR_EACH (assignment, function->assignments) {
        Buffer *staged = table_get_pointer(&fuser->staged_buffers, assignment.variable);
        if (staged && !table_get_pointer(&in_place, staged))
            LIST_PUSH(fuser->scratch, fuser->stages,
                      copy_stage(fuser, staged, variable_buffer(fuser, assignment.variable)));
    }
}
