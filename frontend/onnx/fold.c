// Evaluates the small nodes that follow from constants and run-time sizes, as they are built. This
// is how Shape, Gather, Concat and their like end up as the extents of a Reshape.
#include "frontend/onnx/importer.h"

typedef struct {
    int64_t at[MAX_RANK];
} Point;

// Of a node that may fold; otherwise -1.
static int64_t cell_count(const Node *node)
{
    int64_t count = 1;
    for (int d = 0; d < node->shape.rank; d++) {
        const Size *extent = node->shape.extents[d];
        if (!size_is_constant(extent) || extent->constant > MAX_FOLDED ||
            (count *= extent->constant) > MAX_FOLDED)
            return -1;
    }
    return count;
}

static Point point_at(const Shape *shape, int64_t position)
{
    Point point = {{0}};
    for (int d = shape->rank - 1; d >= 0; d--) {
        point.at[d] = position % shape->extents[d]->constant;
        position /= shape->extents[d]->constant;
    }
    return point;
}

// Axes of extent 1 broadcast.
static int64_t position_of(const Shape *shape, const Point *point)
{
    int64_t position = 0;
    for (int d = 0; d < shape->rank; d++) {
        int64_t extent = shape->extents[d]->constant;
        position = position * extent + (extent == 1 ? 0 : point->at[d]);
    }
    return position;
}

static const Cell *cells_of(const Importer *importer, const Node *node)
{
    return importer->facts.items[node->id].cells;
}

static Cell cell_at(const Importer *importer, const Node *node, const Point *point)
{
    return cells_of(importer, node)[position_of(&node->shape, point)];
}

static const Size *size_at(const Importer *importer, const Size *size, const Point *point)
{
    const Size *values[MAX_RANK];
    for (int d = 0; d < MAX_RANK; d++)
        values[d] = fixed_size(importer, point->at[d]);
    return size_apply(size, values);
}

typedef enum { PLACE_FOUND, PLACE_ABSENT, PLACE_UNKNOWN } Place;

static Place follow_map(const Importer *importer, const Node *node, int side, const Point *from,
                        Point *to)
{
    const IndexMap *map = &node->maps[side];
    for (int d = 0; d < map->rank; d++) {
        const Size *index = size_at(importer, map->index[d], from);
        if (!size_is_constant(index) || map->divisor[d])
            return PLACE_UNKNOWN;
        to->at[d] = index->constant;
        if (to->at[d] < 0 || to->at[d] >= node->operands[side]->shape.extents[d]->constant)
            return PLACE_ABSENT;
    }
    return PLACE_FOUND;
}

static bool fold_load(const Variable *variable, int64_t position, Cell *cell)
{
    if (!variable || !variable->data)
        return false;
    cell->number = number_load(variable->element, variable->data, position);
    return true;
}

static bool fold_pointwise(Importer *importer, const Node *node, const Point *point, Cell *cell)
{
    Cell operands[3] = {0};
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = cell_at(importer, node->operands[i], point);
    return combine_cells(importer, node->opcode, node->element,
                         node->operands[node->operand_count - 1]->element, operands, cell);
}

static bool fold_view(const Importer *importer, const Node *node, const Point *point, Cell *cell)
{
    Point source = {{0}};
    Place place = follow_map(importer, node, 0, point, &source);
    *cell = place == PLACE_FOUND ? cell_at(importer, node->operands[0], &source)
                                 : (Cell){.number = node->number};
    return place != PLACE_UNKNOWN;
}

// The operand of a concat that holds the point, which becomes a point of that operand.
static Node *const *find_part(const Node *node, Point *point)
{
    Node *const *part = node->operands;
    while (point->at[node->axis] >= (*part)->shape.extents[node->axis]->constant)
        point->at[node->axis] -= (*part++)->shape.extents[node->axis]->constant;
    return part;
}

static Cell fold_concat(const Importer *importer, const Node *node, Point point)
{
    const Node *part = *find_part(node, &point);
    return cell_at(importer, part, &point);
}

static bool fold_gather(const Importer *importer, const Node *node, const Point *point, Cell *cell)
{
    Point in_table = {{0}}, in_indices = {{0}};
    if (follow_map(importer, node, 0, point, &in_table) != PLACE_FOUND ||
        follow_map(importer, node, 1, point, &in_indices) != PLACE_FOUND)
        return false;
    Cell index = cell_at(importer, node->operands[1], &in_indices);
    in_table.at[node->axis] = index.number.integer;
    if (index.size || index.number.integer < 0 ||
        index.number.integer >= node->operands[0]->shape.extents[node->axis]->constant)
        return false;
    *cell = cell_at(importer, node->operands[0], &in_table);
    return true;
}

static bool fold_reduce(Importer *importer, const Node *node, int64_t position, Cell *cell)
{
    const Node *terms = node->operands[0];
    *cell = (Cell){.number = combiner_identity(node->combiner, node->element)};
    bool first = true;
    for (int64_t i = 0; i < cell_count(terms); i++) {
        Point point = point_at(&terms->shape, i);
        if (position_of(&node->shape, &point) != position)
            continue;
        Cell operands[3] = {*cell, cells_of(importer, terms)[i]};
        if (first)
            *cell = operands[1];
        else if (!combine_cells(importer, combiner_opcode(node->combiner), node->element,
                                node->element, operands, cell))
            return false;
        first = false;
    }
    return true;
}

static bool fold_element(Importer *importer, const Node *node, int64_t position, Cell *cell)
{
    Point point = point_at(&node->shape, position);
    switch (node->opcode) {
        POINTWISE_CASES
        return fold_pointwise(importer, node, &point, cell);
    case OP_LOAD:
        return fold_load(node->variable, position, cell);
    case OP_CONSTANT:
        cell->number = node->number;
        return true;
    case OP_INDEX:
        *cell = cell_of_size(node->element, size_at(importer, node->index, &point), 1);
        return true;
    case OP_VIEW:
        return fold_view(importer, node, &point, cell);
    case OP_RESHAPE:
    case OP_COPY:
        *cell = cells_of(importer, node->operands[0])[position];
        return true;
    case OP_CONCAT:
        *cell = fold_concat(importer, node, point);
        return true;
    case OP_GATHER:
        return fold_gather(importer, node, &point, cell);
    case OP_REDUCE:
        return fold_reduce(importer, node, position, cell);
    case OP_CONTRACT:
    case OP_ATTEND:
    case OP_OVERWRITE:
    case OP_SCATTER_ADD:
    case OP_SCAN:
        return false;
    }
    return false;
}

static Facts find_facts(Importer *importer, const Node *node)
{
    Role role = node->variable ? node->variable->role : ROLE_CONSTANT;
    Facts facts = {.from_weights = role == ROLE_PARAMETER || role == ROLE_STATISTIC,
                   .from_inputs = role == ROLE_INPUT || node->opcode == OP_SCAN};
    int64_t count = cell_count(node);
    bool known = count >= 0 && node->opcode != OP_SCAN;
    for (int i = 0; i < node->operand_count && node->opcode != OP_SCAN; i++) {
        const Facts *operand = &importer->facts.items[node->operands[i]->id];
        facts.from_weights |= operand->from_weights;
        facts.from_inputs |= operand->from_inputs;
        known &= operand->cells != NULL;
    }
    Cell *cells = known ? NEW_ARRAY(importer->arena, Cell, (size_t)count) : NULL;
    for (int64_t i = 0; known && i < count; i++)
        known = fold_element(importer, node, i, &cells[i]);
    facts.cells = known ? cells : NULL;
    return facts;
}

Facts facts_of(Importer *importer, const Node *node)
{
    const NodeList *nodes = &importer->builder->function->nodes;
    while (importer->facts.count <= (size_t)node->id)
        LIST_PUSH(importer->arena, importer->facts,
                  find_facts(importer, nodes->items[importer->facts.count]));
    return importer->facts.items[node->id];
}

const Cell *demand_cells(Importer *importer, const Node *node)
{
    const Cell *cells = facts_of(importer, node).cells;
    LIST(const Node *) reached = {0};
    if (cells)
        LIST_PUSH(importer->arena, reached, node);
    FOR_EACH (source, reached) {
        Facts *facts = &importer->facts.items[source->id];
        if (facts->from_weights && source->variable)
            source->variable->role = ROLE_CONSTANT;
        for (int i = 0; i < source->operand_count && facts->from_weights; i++)
            LIST_PUSH(importer->arena, reached, source->operands[i]);
        facts->from_weights = false;
    }
    return cells;
}

// ---- Single elements of nodes that do not fold ----

Spot trace_spot(const Importer *importer, Spot spot)
{
    const Node *node = spot.node;
    if (cell_count(node) <= 0 || !node->operand_count)
        return spot;
    for (int i = 0; i < node->operand_count; i++)
        if (node->opcode == OP_SCAN || cell_count(node->operands[i]) < 0)
            return spot;
    Point point = point_at(&node->shape, spot.position), source = point;
    Node *const *part = node->operands;
    if (node->opcode == OP_RESHAPE)
        return trace_spot(importer, (Spot){*part, spot.position});
    if (node->opcode == OP_CONCAT)
        part = find_part(node, &source);
    else if (node->opcode != OP_VIEW ||
             follow_map(importer, node, 0, &point, &source) != PLACE_FOUND)
        return spot;
    return trace_spot(importer, (Spot){*part, position_of(&(*part)->shape, &source)});
}

Spot operand_spot(const Importer *importer, Spot spot, int which)
{
    const Node *source = spot.node->operands[which];
    Point point = point_at(&spot.node->shape, spot.position);
    return trace_spot(importer, (Spot){source, position_of(&source->shape, &point)});
}

const Cell *spot_cell(Importer *importer, Spot spot)
{
    const Cell *cells = demand_cells(importer, spot.node);
    return cells ? &cells[spot.position] : NULL;
}

// ---- Literals ----

static Node *build_cell(Builder *builder, Element element, Cell cell)
{
    return cell.size ? build_size(builder, element, cell.size)
                     : build_number(builder, element, cell.number);
}

static bool are_same(const Cell *left, const Cell *right)
{
    return left->size == right->size && left->number.integer == right->number.integer;
}

static Node *build_cells(Importer *importer, Element element, Shape shape, const Cell *cells)
{
    Builder *builder = importer->builder;
    int64_t count = shape_count(importer->module->sizes, &shape)->constant;
    bool uniform = true, symbolic = false;
    for (int64_t i = 0; i < count; i++) {
        uniform &= are_same(&cells[i], &cells[0]);
        symbolic |= cells[i].size != NULL;
    }
    if (uniform)
        return build_broadcast(builder, build_cell(builder, element, count ? cells[0] : (Cell){0}),
                               shape);
    if (symbolic) {
        Node **parts = NEW_ARRAY(importer->arena, Node *, (size_t)count);
        for (int64_t i = 0; i < count; i++)
            parts[i] = raise_rank(importer, build_cell(builder, element, cells[i]), 1);
        return build_reshape(builder, build_concat(builder, parts, (int)count, 0), shape);
    }
    void *data = arena_allocate(importer->arena, (size_t)count, (size_t)element_bytes(element));
    for (int64_t i = 0; i < count; i++)
        number_store(element, data, i, cells[i].number);
    return constant_tensor(importer, builder->origin.layer, element, shape, data);
}

Node *as_literal(Importer *importer, Node *node)
{
    if (size_is(shape_count(importer->module->sizes, &node->shape), 0))
        return build_filled(importer, node->element, node->shape, 0);
    Facts facts = facts_of(importer, node);
    if (!facts.cells || facts.from_weights || node->operand_count == 0)
        return node;
    for (int64_t i = 0; i < cell_count(node); i++)
        if (facts.cells[i].size && facts.cells[i].divisor != 1)
            return node;
    return build_cells(importer, node->element, node->shape, facts.cells);
}

Node *build_sizes(Importer *importer, Element element, Shape shape, const Size *const *sizes)
{
    int64_t count = shape_count(importer->module->sizes, &shape)->constant;
    Cell *cells = NEW_ARRAY(importer->arena, Cell, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        cells[i] = cell_of_size(element, sizes[i], 1);
    return build_cells(importer, element, shape, cells);
}
