// Finds convolutions and pools in index maps.
#include "codegen/onnx/exporter.h"
#include "ir/tensor/layers.h"

#include <math.h>
#include <string.h>

enum { SPATIAL = 2, MOST_SPATIAL_AXES = 3 }; // runtimes have no kernels for more

// Along each spatial axis, the index is position × stride + tap × dilation − before. In a
// transposed convolution it is (position − tap × dilation + before) / stride.
typedef struct {
    Window window;
    bool transposed;
    Axes positions, taps;
    const Size *lengths[MAX_WINDOW_RANK]; // of the input
} Sliding;

static int64_t fixed_coefficient(const Size *index, int axis)
{
    const Size *coefficient = size_coefficient(index, size_as_symbol(size_axis(index->pool, axis)));
    return coefficient && size_is_constant(coefficient) ? coefficient->constant : 0;
}

// Takes the operand's axis d as the next spatial one, if a window slides along it.
static bool add_sliding_axis(Sliding *sliding, const Node *node, int d, const Shape *domain,
                             unsigned possible_taps)
{
    const Size *index = node->maps[0].index[d];
    Axes positions = axes_in(axes_of_index(index) & ~possible_taps);
    Axes taps = axes_in(axes_of_index(index) & possible_taps);
    Window *window = &sliding->window;
    if (positions.count != 1 || taps.count != 1 || window->rank == MOST_SPATIAL_AXES)
        return false;
    int position = positions.items[0], tap = taps.items[0], i = window->rank++;
    int64_t step = fixed_coefficient(index, position), spread = fixed_coefficient(index, tap);
    int64_t divisor = node->maps[0].divisor[d] ? node->maps[0].divisor[d] : 1;
    bool transposed = spread < 0;
    if (step < 1 || !spread || (transposed ? step : divisor) != 1 ||
        (i && transposed != sliding->transposed) || !size_is_constant(domain->extents[tap]))
        return false;
    const Size *offset =
        size_subtract(index, size_add(size_times(size_axis(index->pool, position), step),
                                      size_times(size_axis(index->pool, tap), spread)));
    window->kernel[i] = domain->extents[tap]->constant;
    window->stride[i] = transposed ? divisor : step;
    window->dilation[i] = transposed ? -spread : spread;
    window->before[i] = transposed ? offset : size_times(offset, -1);
    window->extent[i] = domain->extents[position];
    sliding->transposed = transposed;
    sliding->lengths[i] = node->operands[0]->shape.extents[d];
    sliding->positions = axes_joined(sliding->positions, positions);
    sliding->taps = axes_joined(sliding->taps, taps);
    return true;
}

// ---- Padding ----

// Fills `pads` as ONNX lists them, if fixed amounts of at most `most` give the window's positions.
static bool find_fixed_pads(const Sliding *sliding, const int64_t *most, int64_t *pads)
{
    const Window *window = &sliding->window;
    for (int d = 0; d < window->rank; d++) {
        int64_t before = window->before[d]->constant, after = 0;
        if (!size_is_constant(window->before[d]) || before < 0 || before > most[d])
            return false;
        for (Window tried = *window;; after++) {
            if (after > most[d])
                return false;
            window_pad(&tried, d, sliding->lengths[d], before, after);
            if (tried.extent[d] == window->extent[d])
                break;
        }
        pads[d] = before;
        pads[window->rank + d] = after;
    }
    return true;
}

// Pads and crops by operators of their own, for amounts that an attribute cannot give.
static const char *pad_explicitly(Exporter *exporter, const char *value, Shape shape,
                                  const Window *window, Number fill)
{
    const Node *stand_in = node_for(exporter, value, ELEMENT_F32, shape);
    IndexMap map = index_map_identity(exporter->module->sizes, shape.rank);
    for (int d = 0; d < window->rank; d++) {
        map.index[SPATIAL + d] = size_subtract(map.index[SPATIAL + d], window->before[d]);
        shape.extents[SPATIAL + d] =
            size_plus(size_times(size_plus(window->extent[d], -1), window->stride[d]),
                      window_reach(window, d));
    }
    return read_through(exporter, stand_in, &map, &shape, fill).name;
}

static bool find_transposed_pads(const Sliding *sliding, int64_t *pads, int64_t *output_padding)
{
    const Window *window = &sliding->window;
    for (int d = 0; d < window->rank; d++) {
        const Size *whole =
            size_plus(size_times(size_plus(sliding->lengths[d], -1), window->stride[d]),
                      window_reach(window, d));
        const Size *after = size_subtract(whole, size_add(window->before[d], window->extent[d]));
        if (!size_is_constant(window->before[d]) || window->before[d]->constant < 0 ||
            !size_is_constant(after) || -after->constant >= window->stride[d])
            return false;
        pads[d] = window->before[d]->constant;
        pads[window->rank + d] = after->constant > 0 ? after->constant : 0;
        output_padding[d] = pads[window->rank + d] - after->constant;
    }
    return true;
}

static void set_window(Exporter *exporter, const Window *window, const int64_t *pads)
{
    set_integers(exporter, "kernel_shape", window->kernel, window->rank);
    set_integers(exporter, "strides", window->stride, window->rank);
    set_integers(exporter, "pads", pads, 2 * window->rank);
}

// ---- Convolutions ----

static bool is_whole_axis(const Node *node, int which, int d, const Shape *domain)
{
    int axis = index_map_plain_axis(&node->maps[which], d);
    return axis >= 0 && node->operands[which]->shape.extents[d] == domain->extents[axis];
}

// Places an operand as it stands. With `sliding`, a spatial axis is placed along its positions.
static bool place_whole(const Exporter *exporter, const Node *contract, int which, Sliding *sliding,
                        Placed *placed)
{
    const Node *operand = contract->operands[which];
    Shape domain = domain_of_contract(contract);
    *placed = (Placed){value_of(exporter, operand), operand->shape, {0}};
    unsigned seen = 0;
    for (int d = 0; d < operand->shape.rank; d++) {
        const Size *index = contract->maps[which].index[d];
        if (seen & axes_of_index(index))
            return false;
        seen |= axes_of_index(index);
        if (size_is(index, 0) && size_is(operand->shape.extents[d], 1))
            placed->axes[d] = NO_AXIS;
        else if (is_whole_axis(contract, which, d, &domain))
            placed->axes[d] = index_map_plain_axis(&contract->maps[which], d);
        else if (sliding &&
                 add_sliding_axis(sliding, contract, d, &domain, ~0U << contract->shape.rank))
            placed->axes[d] = sliding->positions.items[sliding->positions.count - 1];
        else
            return false;
    }
    return true;
}

static unsigned bits_of(Axes axes)
{
    unsigned bits = 0;
    for (int i = 0; i < axes.count; i++)
        bits |= 1U << axes.items[i];
    return bits;
}

// ONNX's [first, second, spatial axes…], where each of the two may join several axes.
typedef struct {
    Axes order;
    Shape shape;
} Image;

static Image image_of(const Exporter *exporter, const Shape *domain, Axes first, Axes second,
                      Axes spatial)
{
    Image image = {
        axes_joined(axes_joined(first, second), spatial),
        SHAPE(count_along(exporter, domain, first), count_along(exporter, domain, second))};
    for (int i = 0; i < spatial.count; i++)
        shape_append(&image.shape, domain->extents[spatial.items[i]]);
    return image;
}

const char *try_convolution(Exporter *exporter, const Node *contract, const char *bias)
{
    Sliding sliding = {0};
    const Window *window = &sliding.window;
    Placed x, weight;
    if (contract->element != ELEMENT_F32 || !place_whole(exporter, contract, 0, &sliding, &x) ||
        !place_whole(exporter, contract, 1, NULL, &weight) || !window->rank)
        return NULL;
    Shape domain = domain_of_contract(contract), source = domain;
    unsigned result = (1U << contract->shape.rank) - 1, taps = bits_of(sliding.taps);
    unsigned positions = bits_of(sliding.positions);
    unsigned in_x = axes_of_placed(&x), in_weight = axes_of_placed(&weight);
    Axes batch = axes_in(in_x & ~in_weight & result & ~positions);
    Axes groups = axes_in(in_x & in_weight & result), filters = axes_in(in_weight & ~in_x & result);
    Axes channels = axes_in(((1U << domain.rank) - 1) & ~result & ~taps);
    Axes made = axes_joined(groups, filters), taken = axes_joined(groups, channels);
    const Size *group_count = count_along(exporter, &domain, groups);
    int64_t pads[2 * MAX_WINDOW_RANK] = {0}, output_padding[MAX_WINDOW_RANK], most[MAX_WINDOW_RANK];
    if (in_weight & positions || !size_is_constant(group_count) ||
        (bias && bits_of(made) != 1U << 1) ||
        (sliding.transposed && !find_transposed_pads(&sliding, pads, output_padding)))
        return NULL;

    for (int d = 0; d < window->rank; d++) {
        source.extents[sliding.positions.items[d]] = sliding.lengths[d];
        most[d] = window_reach(window, d) + window->stride[d];
    }
    Image input = image_of(exporter, &source, batch, taken, sliding.positions);
    Image kernel = sliding.transposed ? image_of(exporter, &domain, taken, filters, sliding.taps)
                                      : image_of(exporter, &domain, made, channels, sliding.taps);
    const char *inputs[] = {arrange(exporter, x, &source, input.order, &input.shape), NULL, bias};
    inputs[1] = arrange(exporter, weight, &domain, kernel.order, &kernel.shape);
    if (!sliding.transposed && !find_fixed_pads(&sliding, most, pads)) {
        inputs[0] = pad_explicitly(exporter, inputs[0], input.shape, window, (Number){0});
        memset(pads, 0, sizeof pads);
    }
    const char *type = sliding.transposed ? "ConvTranspose" : "Conv";
    const char *value = add_operation(exporter, type, inputs, bias ? 3 : 2, 1)->output[0];
    set_window(exporter, window, pads);
    set_integers(exporter, "dilations", window->dilation, window->rank);
    set_integer(exporter, "group", group_count->constant);
    if (sliding.transposed)
        set_integers(exporter, "output_padding", output_padding, window->rank);

    Image output = image_of(exporter, &domain, batch, made, sliding.positions);
    Placed placed = place(value, &domain, output.order);
    placed.name = write_reshape(exporter, value, &output.shape, &placed.shape);
    return arrange_as(exporter, placed, &contract->shape);
}

// ---- Pools ----

// Whether the view is what build_pool makes: [batch, channels, positions…, taps…]. It may have
// absorbed a transposition, so its axis a comes from the operand's order[a].
static bool is_pool_view(const Node *view, unsigned reduced, Sliding *sliding, int64_t *order)
{
    int rank = view->maps[0].rank;
    if (rank <= SPATIAL || view->shape.rank != 2 * rank - SPATIAL ||
        reduced != (1U << view->shape.rank) - (1U << rank))
        return false;
    for (int axis = 0; axis < rank; axis++) {
        int d = index_map_find(&view->maps[0], axis), i = axis - SPATIAL;
        order[axis] = d;
        if (d < 0 || (i < 0 && !is_whole_axis(view, 0, d, &view->shape)))
            return false;
        if (i >= 0 && (!add_sliding_axis(sliding, view, d, &view->shape, reduced) ||
                       sliding->taps.items[i] != rank + i || sliding->transposed ||
                       sliding->window.dilation[i] != 1))
            return false;
    }
    return true;
}

const char *try_pool(Exporter *exporter, const Node *reduce)
{
    const Node *view = reduce->operands[0];
    bool sums = reduce->combiner == COMBINE_SUM;
    Sliding sliding = {0};
    const Window *window = &sliding.window;
    int64_t order[MAX_RANK] = {0};
    if (reduce->element != ELEMENT_F32 || (!sums && reduce->combiner != COMBINE_MAXIMUM) ||
        view->opcode != OP_VIEW || view->number.real != (sums ? 0 : -INFINITY) ||
        !is_pool_view(view, reduce->axes, &sliding, order))
        return NULL;
    const Node *x = view->operands[0];
    const char *value = write_transpose(exporter, value_of(exporter, x), order, x->shape.rank);
    Shape image = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        shape_append(&image, x->shape.extents[order[axis]]);
    Shape pooled = image;
    int64_t pads[2 * MAX_WINDOW_RANK], most[MAX_WINDOW_RANK];
    double taps = 1;
    for (int d = 0; d < window->rank; d++) {
        pooled.extents[SPATIAL + d] = window->extent[d];
        most[d] = window->kernel[d] - 1;
        taps *= (double)window->kernel[d];
    }
    if (!find_fixed_pads(&sliding, most, pads)) {
        value = pad_explicitly(exporter, value, image, window, view->number);
        memset(pads, 0, sizeof pads);
    }
    value = APPLY(exporter, sums ? "AveragePool" : "MaxPool", value);
    set_window(exporter, window, pads);
    if (sums) {
        set_integer(exporter, "count_include_pad", 1);
        value = APPLY(exporter, "Mul", value, write_scalar(exporter, ELEMENT_F32, taps));
    }
    return write_reshape(exporter, value, &pooled, &reduce->shape);
}
