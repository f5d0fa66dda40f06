// Records the nodes and the stored tensors in the first import, and replaces readings in the
// second.
#include "frontend/onnx/tuning/tuning.h"

static bool is_surveying(const Importer *importer)
{
    return importer->survey && !importer->survey->is_complete;
}

static Stored *add_stored(Importer *importer, Stored model)
{
    if (!element_is_float(model.node->element) ||
        size_is(shape_count(importer->module->sizes, &model.node->shape), 0))
        return NULL;
    Stored *stored = arena_copy(importer->arena, &model, sizeof model);
    stored->original = model.original ? model.original : stored;
    LIST_PUSH(importer->arena, importer->survey->stored, stored);
    return stored;
}

void survey_initializer(Importer *importer, const char *name, OnnxValue *value)
{
    if (is_surveying(importer))
        value->stored =
            add_stored(importer, (Stored){name, .is_initializer = true, .node = value->node});
}

static Step *add_step(const OnnxCall *call, size_t number)
{
    Importer *importer = call->importer;
    Step *step = NEW(importer->arena, Step);
    *step = (Step){call->node, call->operand_count, call->operands,
                   .readings = NEW_ARRAY(importer->arena, Reading, (size_t)call->operand_count)};
    for (size_t i = 0; i < call->node->n_output; i++) {
        OnnxValue *result = &call->results[i];
        if (!result->node)
            continue;
        result->maker = step;
        step->result = step->result ? step->result : result->node;
        step->from_inputs |= facts_of(importer, result->node).from_inputs;
    }
    LIST_PUSH(importer->arena, importer->survey->steps, step);
    table_put(&importer->survey->steps_by_number, &number, sizeof number, step);
    return step;
}

void survey_node(const OnnxCall *call, size_t number)
{
    Importer *importer = call->importer;
    // The nodes inside a function or a branch have been recorded instead.
    if (!is_surveying(importer) || !call->row->attributes || find_word("If", call->row->name) == 0)
        return;
    OnnxValue *result = &call->results[0];
    const char *name = call->node->output[0];
    Stored *copied = find_word("Identity", call->row->name) == 0 ? call->operands[0].stored : NULL;
    if (result->node && copied) {
        result->stored =
            add_stored(importer, (Stored){name, copied->original, copied->is_initializer,
                                          .node = copied->node});
    } else if (result->node && find_word("Constant", call->row->name) == 0) {
        result->stored = add_stored(importer, (Stored){name, .node = result->node});
    } else {
        Step *step = add_step(call, number);
        step->phase = step->from_inputs ? find_phase(step) : PHASE_NONE;
    }
}

void survey_output(Importer *importer, OnnxValue output)
{
    if (is_surveying(importer) && output.maker)
        output.maker->is_needed = true;
}

// It has the model's precision, whatever the file's, since only such a variable can train.
static Node *load_weight(Importer *importer, Weight *weight)
{
    if (!weight->node) {
        const OnnxWeight *public = &weight->public;
        weight->node = load_data(importer, public->name, ROLE_PARAMETER, importer->module->real,
                                 public->shape, public->data);
        weight->public.variable = weight->node->variable;
    }
    return build_cast(importer->builder, weight->node, weight->stored->node->element);
}

void replace_readings(Importer *importer, size_t number, OnnxValue *operands)
{
    const Survey *survey = importer->survey;
    const Step *step = survey && survey->is_complete
                           ? table_get(&survey->steps_by_number, &number, sizeof number)
                           : NULL;
    for (int i = 0; step && i < step->operand_count; i++)
        if (step->readings[i].weight)
            operands[i].node = load_weight(importer, step->readings[i].weight);
}
