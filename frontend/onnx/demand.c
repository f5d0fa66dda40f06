#include "frontend/onnx/demand.h"

#include <string.h>

static bool is_limited(const Demand *demand)
{
    return demand && demand->readers == demand->explained;
}

// A node in a loop or a function is imported several times, and they all count together.
Demand *open_demand(const OnnxCall *call)
{
    Importer *importer = call->importer;
    Demand *demand = (Demand *)table_get_pointer(&importer->demands, call->node);
    if (!demand) {
        demand = NEW(importer->arena, Demand);
        demand->rows = 2; // fewer would change what a Squeeze without axes does
        table_put_pointer(&importer->demands, call->node, demand);
        LIST_PUSH(importer->arena, importer->demand_list, demand);
    }
    return demand;
}

static bool is(const OnnxCall *call, const char *name)
{
    return strcmp(call->row->name, name) == 0;
}

// Whether each row of the result follows from the same row of the first operand alone.
static bool leaves_rows_in_place(const OnnxCall *call)
{
    const Shape *from = &operand(call, 0)->shape, *to = &call->results[0].node->shape;
    if (!to->rank || to->extents[0] != from->extents[0])
        return false;
    return is(call, "Gather") ? axis_attribute(call, 0, from->rank) > 0
                              : is(call, "Squeeze") || is(call, "Cast") || is(call, "Identity");
}

// The n of x[:n], or else -1.
static int64_t rows_before_cut(const OnnxCall *call)
{
    enum { STARTS = 1, ENDS, AXES, STEPS };
    int64_t settings[] = {[STARTS] = 0, [ENDS] = -1, [AXES] = 0, [STEPS] = 1};
    if (!is(call, "Slice") || call->opset < 10)
        return -1;
    for (int i = STARTS; i <= STEPS; i++) {
        if (!has_operand(call, i))
            continue;
        Node *list = operand(call, i);
        const Cell *cell = demand_cells(call->importer, list);
        if (!cell || cell->size ||
            !size_is(shape_count(call->importer->module->sizes, &list->shape), 1))
            return -1;
        settings[i] = cell->number.integer;
    }
    return settings[STARTS] == 0 && settings[AXES] == 0 && settings[STEPS] == 1 ? settings[ENDS]
                                                                                : -1;
}

void follow_demand(const OnnxCall *call)
{
    Demand *demand = has_operand(call, 0) ? call->operands[0].demand : NULL;
    if (!demand || !call->results[0].node)
        return;
    int64_t rows = rows_before_cut(call);
    if (rows >= 0) {
        demand->explained++;
        demand->rows = rows > demand->rows ? rows : demand->rows;
    } else if (leaves_rows_in_place(call)) {
        demand->explained++;
        call->results[0].demand = demand;
    }
}

Demand *demand_of_branches(OnnxValue if_true, OnnxValue if_false)
{
    Demand *demand = if_true.demand ? if_true.demand : if_false.demand;
    if (demand)
        demand->explained++;
    return demand;
}

bool has_limited_demand(const Importer *importer)
{
    FOR_EACH (demand, importer->demand_list)
        if (is_limited(demand))
            return true;
    return false;
}

int64_t rows_in_demand(const OnnxCall *call)
{
    const Table *earlier = call->importer->earlier_demands;
    const Demand *demand = earlier ? table_get_pointer(earlier, call->node) : NULL;
    return is_limited(demand) ? demand->rows : INT64_MAX;
}
