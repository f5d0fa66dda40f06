#include "frontend/onnx/found.h"

#include <ctype.h>
#include <string.h>

static bool is_taken(const Importer *importer, const char *name)
{
    FOR_EACH (symbol, importer->module->symbols)
        if (strcmp(symbol->name, name) == 0)
            return true;
    FOR_EACH (found, importer->found)
        if (strcmp(found.symbol->name, name) == 0)
            return true;
    return module_find_variable(importer->module, name) ||
           table_get_string(&importer->reserved, name);
}

// After the operator: range_length, range2_length.
static const char *name_for(const OnnxCall *call)
{
    Arena *arena = call->importer->arena;
    char *stem = arena_string(arena, call->row->name);
    for (char *letter = stem; *letter; letter++)
        *letter = isalnum(*letter) ? (char)tolower(*letter) : '_';
    const char *name = arena_format(arena, "%s_length", stem);
    for (int number = 2; is_taken(call->importer, name); number++)
        name = arena_format(arena, "%s%d_length", stem, number);
    return name;
}

// Exporters ask for one length many times. If each were a size of its own, no two tensors of that
// length could be fused.
static const Size *find_again(const Importer *importer, const Node *count)
{
    Spot spot = trace_spot(importer, (Spot){count, 0});
    FOR_EACH (found, importer->found) {
        Spot other = trace_spot(importer, (Spot){found.count, 0});
        bool are_same = (other.node == spot.node && other.position == spot.position) ||
                        (count->opcode == OP_INDEX && found.count->index == count->index);
        if (are_same && (!found.guard || found.guard == importer->guard))
            return found.symbol->value;
    }
    return NULL;
}

static const Size *add_found_size(const OnnxCall *call, Node *count, const Size *most)
{
    Importer *importer = call->importer;
    const Size *known = find_again(importer, count);
    if (known)
        return known;
    refuse_in_layer(call, "a length that depends on the data");
    if (importer->postponed)
        refuse(importer, "a recurrence cannot find a length at each step");
    if (importer->module->symbols.count + importer->found.count >= MOST_SYMBOLS)
        refuse(importer, "the model has more than %d symbolic axes and lengths that it finds",
               MOST_SYMBOLS);
    Symbol *symbol = symbol_create(importer->module->sizes, name_for(call), NULL);
    symbol->least = 0;
    symbol->is_found = true;
    symbol->most = most;
    LIST_PUSH(importer->arena, importer->found,
              (FoundSize){symbol, count, importer->guard, call->builder->origin});
    return symbol->value;
}

const Size *find_length(const OnnxCall *call, Node *count, const Size *most)
{
    const Cell *cell = demand_cells(call->importer, count);
    if (!cell)
        return add_found_size(call, count, most);
    const Size *length = cell->size ? cell->size : fixed_size(call->importer, cell->number.integer);
    require_length(call->importer, length, 0, "a length");
    return length;
}

const Size *name_length(const OnnxCall *call, const Size *length)
{
    return add_found_size(call, build_size(call->builder, ELEMENT_I64, length), length);
}

Node *integer_at(const OnnxCall *call, int position, int64_t number)
{
    Importer *importer = call->importer;
    Node *list = operand(call, position);
    if (element_is_float(list->element) || list->element == ELEMENT_BOOL)
        refuse(importer, "input %d of %s must hold integers", position + 1, call->row->name);
    list = reshape_to(importer, list, SHAPE(shape_count(importer->module->sizes, &list->shape)));
    Node *item =
        build_view(call->builder, list, (Shape){0}, INDEX_MAP(fixed_size(importer, number)), 0);
    const Cell *cell = spot_cell(importer, trace_spot(importer, (Spot){item, 0}));
    return !cell        ? build_cast(call->builder, item, ELEMENT_I64)
           : cell->size ? build_size(call->builder, ELEMENT_I64, cell->size)
                        : build_number(call->builder, ELEMENT_I64, cell->number);
}

const Size *operand_length(const OnnxCall *call, int position, int64_t number, const Size *most)
{
    return find_length(call, integer_at(call, position, number), most);
}

// A branch that the call does not take finds lengths of 0, whatever its data would give.
void declare_found_sizes(Importer *importer)
{
    Module *module = importer->module;
    FOR_EACH (found, importer->found) {
        Builder builder = {module, importer->builder->function, found.origin};
        if (module_find_variable(module, found.symbol->name))
            refuse(importer, "the name '%s' is taken", found.symbol->name);
        Node *count = build_cast(&builder, found.count, ELEMENT_I64);
        if (found.guard)
            count = build_select(&builder, found.guard, count,
                                 build_constant(&builder, ELEMENT_I64, 0));
        LIST_PUSH(importer->arena, module->symbols, found.symbol);
        build_assign(
            &builder,
            module_add_variable(module, found.symbol->name, ROLE_RESULT, ELEMENT_I64, (Shape){0}),
            count);
    }
}
