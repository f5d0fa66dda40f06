// Adds the gauges of --calibrate to the function `run`.
#include "passes/precision/quantize.h"

#include <string.h>

typedef struct {
    Builder builder;
    Calibration *calibration;
    Quantizer quantizer;
} Gauger;

Measured *find_measured(const Calibration *calibration, const char *name, const char *weight)
{
    FOR_EACH (measured, calibration->measured)
        if (strcmp(measured->name, name) == 0 &&
            (measured->weight && weight ? strcmp(measured->weight, weight) == 0
                                        : measured->weight == weight))
            return measured;
    return NULL;
}

static Measured *measured_for(Gauger *gauger, const char *name, const char *weight)
{
    Arena *arena = gauger->builder.module->arena;
    Measured *measured = find_measured(gauger->calibration, name, weight);
    if (!measured) {
        measured = arena_copy(arena, &(Measured){.name = name, .weight = weight}, sizeof *measured);
        LIST_PUSH(arena, gauger->calibration->measured, measured);
    }
    return measured;
}

static void add_gauge(Gauger *gauger, Combiner combiner, Node *value, double *total)
{
    Module *module = gauger->builder.module;
    const char *name =
        arena_format(module->arena, "training.gauge.%zu", gauger->calibration->gauges.count);
    build_assign(&gauger->builder,
                 module_add_variable(module, name, ROLE_RESULT, ELEMENT_F32, (Shape){0}),
                 build_total(&gauger->builder, combiner, value));
    LIST_PUSH(module->arena, gauger->calibration->gauges, (Gauge){name, combiner, total});
}

// Of the value's distance from `exact`, or from 0 if that is NULL.
static void gauge_squares(Gauger *gauger, Node *value, Node *exact, double *total)
{
    Node *distance = exact ? build_subtract(&gauger->builder, value, exact) : value;
    add_gauge(gauger, COMBINE_SUM, build_multiply(&gauger->builder, distance, distance), total);
}

static Measured *measured_product(Gauger *gauger, const Node *node)
{
    const Variable *weight =
        node->opcode == OP_CONTRACT
            ? rounded_weight(&gauger->builder, &gauger->quantizer, node, node->operands)
            : NULL;
    return weight ? measured_for(gauger, layer_name(node), weight->name) : NULL;
}

static void gauge_ranges(Gauger *gauger, NodeList nodes)
{
    FOR_EACH (node, nodes) {
        gauger->builder.origin = node->origin;
        Measured *product = measured_product(gauger, node);
        if (!product)
            continue;
        add_gauge(gauger, COMBINE_MINIMUM, node->operands[0], &product->least);
        add_gauge(gauger, COMBINE_MAXIMUM, node->operands[0], &product->greatest);
    }
}

// The quantized model's node, given those before it.
static Node *build_twin(Gauger *gauger, Node *node, Node *const *twins)
{
    Builder *builder = &gauger->builder;
    Node **operands = NEW_ARRAY(builder->module->arena, Node *, node->operand_count);
    bool differs = false;
    for (int i = 0; i < node->operand_count; i++) {
        operands[i] = twins[node->operands[i]->id]; // NULL yet for a scan's second
        differs |= operands[i] != node->operands[i];
    }
    Node *rounded = build_rounded(builder, &gauger->quantizer, node, operands);
    return rounded ? rounded : differs ? build_like(builder, node, operands) : node;
}

static void gauge_errors(Gauger *gauger, NodeList nodes)
{
    Builder *builder = &gauger->builder;
    size_t assignment_count = builder->function->assignments.count;
    Node **twins = NEW_ARRAY(builder->module->arena, Node *, nodes.count);
    FOR_EACH (node, nodes) {
        builder->origin = node->origin;
        twins[node->id] = build_twin(gauger, node, twins);
        Measured *product = measured_product(gauger, node);
        if (!product)
            continue;
        gauge_squares(gauger, node, NULL, &product->exact);
        gauge_squares(gauger, build_rounded(builder, &gauger->quantizer, node, node->operands),
                      node, &product->own_error);
        gauge_squares(gauger, twins[node->id], node, &product->error);
    }
    FOR_EACH (node, nodes)
        if (node->opcode == OP_SCAN && twins[node->id] != node)
            scan_set_next(twins[node->id], twins[node->operands[1]->id]);
    for (size_t i = 0; i < assignment_count; i++) {
        Assignment assignment = builder->function->assignments.items[i];
        if (assignment.variable->role != ROLE_OUTPUT || assignment.value->element != ELEMENT_F32)
            continue;
        Measured *output = measured_for(gauger, assignment.variable->name, NULL);
        gauge_squares(gauger, assignment.value, NULL, &output->exact);
        gauge_squares(gauger, twins[assignment.value->id], assignment.value, &output->error);
    }
}

void add_gauges(Module *module, Calibration *calibration)
{
    Function *run = module_function(module, FUNCTION_RUN);
    calibration->gauges.count = 0;
    if (!run)
        return;
    Gauger gauger = {{.module = module, .function = run},
                     calibration,
                     quantizer_create(module, run, 8, calibration)};
    NodeList nodes = run->nodes; // as they are now
    nodes.items = arena_copy(module->arena, nodes.items, nodes.count * sizeof(Node *));
    (calibration->stage == CALIBRATION_FINDS_RANGES ? gauge_ranges : gauge_errors)(&gauger, nodes);
    function_drop_dead_nodes(run);
}
