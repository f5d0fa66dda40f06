// The names of kinds, axes, shapes and layers.
#include "frontend/graph/graph.h"

const char *kind_name(Kind kind)
{
    static const char *const names[] = {
        [KIND_SCALAR] = "scalar", [KIND_WEIGHT] = "param", [KIND_FF] = "ff",
        [KIND_STEP] = "ff",       [KIND_RNN] = "rnn",      [KIND_CNN] = "cnn",
    };
    return names[kind];
}

bool kind_is_data(Kind kind)
{
    return kind != KIND_SCALAR && kind != KIND_WEIGHT;
}

const char *kind_axis_name(Kind kind, int axis)
{
    static const char *const sequence[] = {"batch", "features", "time"};
    static const char *const image[] = {"batch", "channels", "height", "width"};
    if (!kind_is_data(kind))
        return "size";
    return kind == KIND_CNN ? image[axis] : sequence[axis];
}

Shape shape_in_layout(Shape shape, bool channels_last)
{
    for (int d = AXIS_FEATURES; channels_last && d + 1 < shape.rank; d++) {
        const Size *features = shape.extents[d];
        shape.extents[d] = shape.extents[d + 1];
        shape.extents[d + 1] = features;
    }
    return shape;
}

const char *type_shape_text(const Graph *graph, const Type *type)
{
    Shape shape = shape_in_layout(type->shape, type->kind == KIND_RNN || type->kind == KIND_STEP);
    if (type->kind == KIND_STEP)
        shape = SHAPE(size_multiply(shape.extents[0], shape.extents[1]), shape.extents[2]);
    for (int d = 0; d < shape.rank; d++)
        shape.extents[d] = graph_resolve(graph, shape.extents[d]);
    return shape_text(graph->arena, &shape);
}

const char *label_path(Arena *arena, Label *label)
{
    if (!label)
        return "";
    if (!label->path) {
        const char *parent = label_path(arena, label->parent);
        label->path = label->part
                          ? arena_format(arena, "%s%s%s", parent, *parent ? "." : "", label->part)
                          : parent;
    }
    return label->path;
}

const char *site_name(Arena *arena, const Site *site)
{
    const char *path = label_path(arena, site->label);
    if (!site->inserted && (site->label->holds_parameters || site->label->is_explicit))
        return path;
    return arena_format(arena, "%s.%s", path, site->title);
}
