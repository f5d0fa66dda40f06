// Einsum, as contractions of its operands from left to right.
#include "frontend/onnx/operator.h"

#include <ctype.h>
#include <string.h>

// A label is a letter, or n for the nth last of the axes that "..." stands for.
enum { LABEL_COUNT = 128 };

typedef struct {
    Node *node;
    char labels[MAX_RANK + 1];
} Subscripted;

typedef struct {
    const OnnxCall *call;
    const Size *extents[LABEL_COUNT];
    int uses[LABEL_COUNT]; // by the operands still to come, and by the result
    int dotted;            // the most axes that "..." stands for
} Equation;

static _Noreturn void refuse_equation(const Equation *equation)
{
    const OnnxCall *call = equation->call;
    refuse(call->importer, "the equation '%s' does not fit the inputs",
           printable(call->importer->arena, text_attribute(call, "equation", "")));
}

// Reads up to a comma, an arrow or the end. "..." stands for `dotted` axes.
static const char *read_labels(const Equation *equation, const char *text, int dotted, char *labels)
{
    int count = 0;
    for (; *text && *text != ',' && *text != '-'; text++) {
        bool dots = strncmp(text, "...", 3) == 0;
        if (!dots && *text != ' ' && !(isascii(*text) && isalpha(*text)))
            refuse_equation(equation);
        check_rank(equation->call->importer, count + (dots ? dotted : *text != ' '));
        for (int n = dots ? dotted : 0; n > 0; n--)
            labels[count++] = (char)n;
        if (dots)
            text += 2;
        else if (*text != ' ')
            labels[count++] = *text;
    }
    labels[count] = '\0';
    return text;
}

static const char *read_operand(Equation *equation, const char *text, Subscripted *term)
{
    const Shape *shape = &term->node->shape;
    read_labels(equation, text, 0, term->labels);
    int dotted = shape->rank - (int)strlen(term->labels);
    text = read_labels(equation, text, dotted, term->labels);
    if (dotted < 0 || (int)strlen(term->labels) != shape->rank)
        refuse_equation(equation);
    equation->dotted = dotted > equation->dotted ? dotted : equation->dotted;
    for (int d = 0; d < shape->rank; d++) {
        const Size **extent = &equation->extents[(int)term->labels[d]];
        *extent = *extent ? shared_extent(equation->call->importer, *extent, shape->extents[d])
                          : shape->extents[d];
        equation->uses[(int)term->labels[d]]++;
    }
    return text;
}

// Without an arrow: the dotted axes, and then the letters that appear once, in order.
static void read_result(Equation *equation, const char *text, char *labels)
{
    if (!*text) {
        char implied[LABEL_COUNT] = "...";
        for (int letter = 'A', count = 3; letter <= 'z'; letter++)
            if (equation->uses[letter] == 1)
                implied[count++] = (char)letter;
        read_labels(equation, implied, equation->dotted, labels);
    } else if (strncmp(text, "->", 2) != 0 ||
               *read_labels(equation, text + 2, equation->dotted, labels)) {
        refuse_equation(equation);
    }
    for (const char *label = labels; *label; label++) {
        if (!equation->extents[(int)*label] || strchr(label + 1, *label))
            refuse_equation(equation);
        equation->uses[(int)*label]++;
    }
}

// An index map may use an axis only once, so a repeated label becomes a sum under a mask.
static void take_diagonals(Equation *equation, Subscripted *term)
{
    Importer *importer = equation->call->importer;
    Builder *builder = importer->builder;
    for (int d = term->node->shape.rank - 1; d > 0; d--) {
        int first = (int)(strchr(term->labels, term->labels[d]) - term->labels);
        Node *x = term->node;
        if (first == d)
            continue;
        require_equal(importer, x->shape.extents[d], x->shape.extents[first],
                      "a diagonal's length");
        Node *row = build_positions(importer, ELEMENT_I32, x->shape, first);
        Node *column = build_positions(importer, ELEMENT_I32, x->shape, d);
        x = build_select(builder, build_binary(builder, OP_EQUAL, row, column), x,
                         build_constant(builder, x->element, 0));
        term->node = remove_axes(importer, build_reduce(builder, COMBINE_SUM, x, 1U << d), 1U << d);
        equation->uses[(int)term->labels[d]]--;
        memmove(term->labels + d, term->labels + d + 1, strlen(term->labels + d));
    }
}

static IndexMap map_into(const Importer *importer, const Subscripted *term, const char *axes)
{
    IndexMap map = {.rank = term->node->shape.rank};
    for (int d = 0; d < map.rank; d++)
        map.index[d] = size_is(term->node->shape.extents[d], 1)
                           ? fixed_size(importer, 0)
                           : axis_size(importer, (int)(strchr(axes, term->labels[d]) - axes));
    return map;
}

// The labels of the terms that are still needed, or else those that are not, each once.
static void append_labels(const Equation *equation, const char *labels, bool needed, char *axes,
                          Shape *shape)
{
    for (; *labels; labels++) {
        if (strchr(axes, *labels) || needed != (equation->uses[(int)*labels] > 0))
            continue;
        check_rank(equation->call->importer, shape->rank + 1);
        axes[strlen(axes)] = *labels;
        shape_append(shape, equation->extents[(int)*labels]);
    }
}

static void use_up(Equation *equation, const Subscripted *term)
{
    for (const char *label = term->labels; *label; label++)
        equation->uses[(int)*label]--;
}

// `order` starts the result's labels.
static Subscripted contract_pair(Equation *equation, const Subscripted *left,
                                 const Subscripted *right, const char *order)
{
    Importer *importer = equation->call->importer;
    char axes[2 * MAX_RANK + 1] = {0};
    Shape shape = {0}, summed = {0};
    const char *sources[] = {order, left->labels, right->labels};
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        append_labels(equation, sources[i], true, axes, &shape);
    Subscripted result = {0};
    memcpy(result.labels, axes, (size_t)shape.rank);
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        append_labels(equation, sources[i], false, axes, &summed);
    check_shape(importer, &summed);
    if (summed.rank) {
        result.node = build_product(importer, left->node, map_into(importer, left, axes),
                                    right->node, map_into(importer, right, axes), shape, summed);
        return result;
    }
    check_shape(importer, &shape);
    Builder *builder = importer->builder;
    Node *first = build_view(builder, left->node, shape, map_into(importer, left, axes), 0);
    result.node =
        build_multiply(builder, first,
                       build_view(builder, right->node, shape, map_into(importer, right, axes), 0));
    return result;
}

// Sums the axes that the result lacks, and puts the others in its order.
static Node *arrange(const Equation *equation, const Subscripted *term, const char *result)
{
    Importer *importer = equation->call->importer;
    unsigned summed = 0;
    Shape shape = {.rank = (int)strlen(result)};
    IndexMap map = {.rank = term->node->shape.rank};
    for (int d = 0; d < map.rank; d++) {
        const char *place = strchr(result, term->labels[d]);
        summed |= place ? 0 : 1U << d;
        map.index[d] = place ? axis_size(importer, (int)(place - result)) : fixed_size(importer, 0);
        if (place)
            shape.extents[place - result] = term->node->shape.extents[d];
    }
    Node *x =
        summed ? build_reduce(importer->builder, COMBINE_SUM, term->node, summed) : term->node;
    return build_view(importer->builder, x, shape, map, 0);
}

static Node *import_einsum(OnnxCall *call)
{
    Equation equation = {.call = call};
    int count = call->operand_count;
    Subscripted *terms = NEW_ARRAY(call->importer->arena, Subscripted, (size_t)count);
    const char *text = text_attribute(call, "equation", "");
    for (int i = 0; i < count; i++) {
        if (i > 0 && *text++ != ',')
            refuse_equation(&equation);
        terms[i].node = operand_like(call, i, operand(call, 0));
        text = read_operand(&equation, text, &terms[i]);
    }
    char result[MAX_RANK + 1];
    read_result(&equation, text, result);

    for (int i = 0; i < count; i++)
        take_diagonals(&equation, &terms[i]);
    Subscripted total = terms[0];
    if (count == 1)
        return arrange(&equation, &total, result);
    use_up(&equation, &total);
    for (int i = 1; i < count; i++) {
        use_up(&equation, &terms[i]);
        total = contract_pair(&equation, &total, &terms[i], i + 1 == count ? result : "");
    }
    return total.node;
}

const Operator einsum_operators[] = {
    {"Einsum", import_einsum, TAKES_NUMBERS, 1, MANY, "equation", 0},
    {0},
};
