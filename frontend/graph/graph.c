// The names of kinds, axes, shapes and layers.
#include "frontend/graph/graph.h"

const char *kind_name(Kind kind)
{
    static const char *const names[] = {
        [KIND_SCALAR] = "scalar", [KIND_TENSOR] = "tensor", [KIND_TERM] = "element",
        [KIND_FF] = "ff",         [KIND_STEP] = "ff",       [KIND_RNN] = "rnn",
        [KIND_CNN] = "cnn",       [KIND_CNN3D] = "cnn3d",
    };
    return names[kind];
}

bool kind_is_data(Kind kind)
{
    return kind >= KIND_FF;
}

bool kind_is_image(Kind kind)
{
    return kind == KIND_CNN || kind == KIND_CNN3D;
}

Kind kind_of_rank(int rank)
{
    static const Kind kinds[] = {KIND_SCALAR, KIND_FF, KIND_FF, KIND_RNN, KIND_CNN, KIND_CNN3D};
    return rank < (int)COUNT_OF(kinds) ? kinds[rank] : KIND_TENSOR;
}

int kind_rank(Kind kind)
{
    return kind == KIND_CNN3D ? 5 : kind == KIND_CNN ? 4 : kind == KIND_RNN ? 3 : 2;
}

int kind_time_axis(Kind kind)
{
    return kind_is_data(kind) ? AXIS_TIME : 1;
}

int kind_axis_at(Kind kind, int position)
{
    return kind == KIND_RNN && position > 0 ? AXIS_FEATURES + AXIS_TIME - position : position;
}

const char *kind_axis_name(Kind kind, int axis)
{
    static const char *const sequence[] = {"batch", "features", "time"};
    static const char *const image[] = {"batch", "channels", "height", "width"};
    static const char *const volume[] = {"batch", "channels", "depth", "height", "width"};
    if (!kind_is_data(kind))
        return "size";
    return kind == KIND_CNN3D ? volume[axis] : kind == KIND_CNN ? image[axis] : sequence[axis];
}

bool masks_are_equal(const Mask *left, const Mask *right)
{
    return left && right && left->lengths == right->lengths && left->formula == right->formula;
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

Shape type_shape(const Graph *graph, const Type *type)
{
    Shape shape = shape_in_layout(type->shape, type->kind == KIND_RNN || type->kind == KIND_STEP);
    if (type->kind == KIND_STEP)
        shape = SHAPE(size_multiply(shape.extents[0], shape.extents[1]), shape.extents[2]);
    for (int d = 0; d < shape.rank; d++)
        shape.extents[d] = graph_resolve(graph, shape.extents[d]);
    return shape;
}

const char *type_shape_text(const Graph *graph, const Type *type)
{
    Shape shape = type_shape(graph, type);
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
