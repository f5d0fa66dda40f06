// Kernels keep few of their values, so the call that failed is done again in the interpreter, which
// keeps them all. Until then the library runs as it always does, and at its full speed.
#include "driver/inspect/find_nan.h"

#include "driver/inspect/watch.h"
#include "ir/interpret/trace.h"
#include "ir/kernel/kernel.h"
#include "ir/tensor/watch.h"

#include <math.h>
#include <string.h>

typedef struct {
    Context *context;
    Machine *machine;
    const Function *function;
    const Tensor *values;
    int64_t first_sample; // of the data, that the machine has
} Inquiry;

// ---- Wording ----

static const char *real_text(Arena *arena, double value)
{
    return isnan(value) ? "NaN" : arena_format(arena, "%.6g", value);
}

// "%y.log[17, 3]"
static const char *element_text(const Inquiry *inquiry, const Sighting *sighting)
{
    Arena *arena = inquiry->context->arena;
    const Node *node = sighting->node;
    const Symbol *batch = module_batch(inquiry->machine->module);
    int64_t at[MAX_RANK];
    for (int d = 0; d < node->shape.rank; d++)
        at[d] = sighting->at[d] +
                (batch && node->shape.extents[d] == batch->value ? inquiry->first_sample : 0);
    return arena_format(arena, "%s%s%s", node->variable ? "@" : "%",
                        plain_node_names(arena, inquiry->function)[node->id],
                        node->shape.rank ? extents_text(arena, node->shape.rank, at) : "");
}

// "log(-0.5)"
static const char *operation_text(Arena *arena, const Sighting *sighting)
{
    const Node *node = sighting->node;
    if (node->opcode == OP_CONTRACT)
        return "a sum of products";
    if (node->opcode == OP_REDUCE)
        return arena_format(arena, "a %s", combiner_name(node->combiner));
    if (!opcode_is_pointwise(node->opcode))
        return primitives[node->opcode].spelling;
    StringList operands = {0};
    for (int i = 0; i < node->operand_count; i++)
        LIST_PUSH(arena, operands, real_text(arena, sighting->operands[i]));
    return arena_format(arena, "%s(%s)", primitives[node->opcode].spelling,
                        join_words(arena, operands, ", "));
}

// "in the gradient of y.sqrt, "
static const char *place_text(const Inquiry *inquiry, const Node *node)
{
    Arena *arena = inquiry->context->arena;
    const char *layer = node->origin.layer, *dot = layer ? strrchr(layer, '.') : NULL;
    if (dot && strcmp(dot, ".backward") == 0)
        return arena_format(arena, "in the gradient of %.*s, ", (int)(dot - layer), layer);
    if (dot && strcmp(dot, ".update") == 0)
        return arena_format(arena, "in the update of %.*s, ", (int)(dot - layer), layer);
    return layer ? arena_format(arena, "in %s, ", layer) : "";
}

static void note_sighting(const Inquiry *inquiry, const char *lead, const Sighting *sighting)
{
    Arena *arena = inquiry->context->arena;
    Diagnostics *diagnostics = &inquiry->context->diagnostics;
    const Node *node = sighting->node;
    const char *value = real_text(arena, sighting->value);
    if (node->variable)
        report_note(diagnostics, node->variable->span, "%s: the %s %s is %s", lead,
                    role_name(node->variable->role), element_text(inquiry, sighting), value);
    else if (node->opcode == OP_CONSTANT)
        report_note(diagnostics, node->origin.span, "%s: %sa constant is %s", lead,
                    place_text(inquiry, node), value);
    else
        report_note(diagnostics, node->origin.span, "%s: %s%s gives %s, at %s", lead,
                    place_text(inquiry, node), operation_text(arena, sighting), value,
                    element_text(inquiry, sighting));
}

// ---- Looking ----

// Training keeps a weight or a statistic as it was if the new value is not finite.
static const Node *value_before_guard(Assignment assignment)
{
    const Node *value = assignment.value;
    while (value->opcode == OP_SELECT && value->operands[2]->variable == assignment.variable)
        value = value->operands[1];
    return value;
}

static bool explain_trail(const Inquiry *inquiry, const Node *root)
{
    Trail trail = trace_not_finite(inquiry->machine, inquiry->values, root);
    if (trail.origin.node)
        note_sighting(inquiry, "it begins here", &trail.origin);
    if (trail.first_nan.node)
        note_sighting(inquiry, "it becomes NaN here", &trail.first_nan);
    return trail.origin.node;
}

// An update that fails says so by making the loss a constant NaN, which explains nothing.
static bool explain_loss(const Inquiry *inquiry, const Node *loss)
{
    const Node *origin = trace_not_finite(inquiry->machine, inquiry->values, loss).origin.node;
    return origin && (origin->opcode != OP_CONSTANT || !isnan(origin->number.real)) &&
           explain_trail(inquiry, loss);
}

// The loss comes before the rest, since a fault on the way forward spoils the gradients too.
static bool explain_function(Inquiry *inquiry, const Function *function)
{
    inquiry->function = function;
    inquiry->values = machine_run(inquiry->machine, function);
    const Variable *loss = module_find_variable(inquiry->machine->module, RESULT_LOSS);
    FOR_EACH (assignment, function->assignments)
        if (assignment.variable == loss && explain_loss(inquiry, assignment.value))
            return true;
    FOR_EACH (assignment, function->assignments)
        if (assignment.variable != loss && !watched_value_name(assignment.variable->name) &&
            explain_trail(inquiry, value_before_guard(assignment)))
            return true;
    return false;
}

static void admit_no_trail(const Inquiry *inquiry)
{
    Context *context = inquiry->context;
    report_note(&context->diagnostics, (Span){0},
                "when the interpreter does the same one operation at a time, all of it is finite");
    Sighting largest = find_largest(inquiry->machine, inquiry->values, inquiry->function);
    if (largest.node)
        note_sighting(inquiry, "its largest number", &largest);
    if (inquiry->function->kind != FUNCTION_RUN)
        report_note(&context->diagnostics, (Span){0},
                    "training also stops before an update that "
                    "could come near to overflow");
    if (strcmp(context->options.precision, "f16") == 0)
        report_help(&context->diagnostics, "f16 holds numbers up to 65504; try --precision bf16");
    else if (inquiry->function->kind == FUNCTION_RUN)
        report_help(&context->diagnostics,
                    "if that is far from overflow, see what nnc verify finds");
}

static bool start_inquiry(Inquiry *inquiry, const ModelCall *call, int64_t first_sample)
{
    Context *context = call->model->context;
    Table values;
    if (!read_instance(call->model, &values))
        return false;
    *inquiry = (Inquiry){context, machine_for_call(context->arena, call, &values),
                         .first_sample = first_sample};
    inquiry->machine->rounds_single = true;
    return true;
}

// ---- Inference ----

static bool check_outputs(const ModelCall *call, int64_t first_sample)
{
    Context *context = call->model->context;
    BadOutput bad = find_bad_output(call);
    const nnc_tensor *tensor = bad.tensor;
    if (!tensor)
        return true;
    if (tensor->sample_axis >= 0)
        bad.at[tensor->sample_axis] += first_sample;
    fail(context, "the output %s%s is %s", tensor->name,
         tensor->rank ? extents_text(context->arena, tensor->rank, bad.at) : "",
         real_text(context->arena, bad.value));
    bool alone = call_can_split(call);
    ModelCall part = alone ? call_part(context->arena, call, bad.sample, 1) : *call;
    Inquiry inquiry;
    if (start_inquiry(&inquiry, &part, first_sample + (alone ? bad.sample : 0)) &&
        !explain_function(&inquiry, call_function(call)))
        admit_no_trail(&inquiry);
    return false;
}

typedef struct {
    Inspector inspector;
    int64_t samples_done;
} Lookout;

static bool look_at_call(Inspector *inspector, const ModelCall *call)
{
    Lookout *lookout = (Lookout *)inspector;
    lookout->samples_done += call_samples(call);
    return check_outputs(call, lookout->samples_done - call_samples(call));
}

Inspector *nan_inspector(Arena *arena)
{
    Lookout *lookout = NEW(arena, Lookout);
    lookout->inspector.after_call = look_at_call;
    return &lookout->inspector;
}

// ---- Training ----

static bool copy_to_host(const ModelCall *call, void **tensors)
{
    const Model *model = call->model;
    Arena *arena = model->context->arena;
    for (nnc_role role = NNC_ROLE_INPUT; role <= NNC_ROLE_TARGET; role++) {
        TensorNumbers given = call_tensors(arena, call, role);
        FOR_EACH (tensor, given) {
            Array array = call_array(call, tensor);
            tensors[tensor] = allocate_tensor(arena, array_bytes(&array));
            if (!model_ok(model, model->library->copy(model->instance, tensors[tensor], array.data,
                                                      array_bytes(&array))))
                return false;
        }
    }
    return true;
}

// The step has marked itself as diverged, and each of its losses has moved the random draws on.
static void undo_step(Machine *machine)
{
    const Module *module = machine->module;
    StringList turns = {0};
    add_layer(machine->arena, &turns, function_name(FUNCTION_GRADIENT));
    FOR_EACH (group, module->groups)
        add_layer(machine->arena, &turns, group.function);
    machine_variable(machine, module_find_variable(module, STATE_DIVERGED))->integer = 0;
    machine_variable(machine, module_find_variable(module, STATE_DRAWS))->integer -=
        (int64_t)turns.count;
}

void explain_failed_step(const ModelCall *call)
{
    const Model *model = call->model;
    void **tensors = NEW_ARRAY(model->context->arena, void *, model->library->tensor_count);
    ModelCall on_host = {model, call->entry, call->sizes, tensors};
    Inquiry inquiry;
    if (!copy_to_host(call, tensors) || !start_inquiry(&inquiry, &on_host, 0))
        return;
    undo_step(inquiry.machine);
    const Function *step = module_function(model->reference, FUNCTION_STEP);
    if (explain_function(&inquiry,
                         step ? step : module_function(model->reference, FUNCTION_GRADIENT)))
        return;
    Inquiry update = inquiry;
    if (step || !explain_function(&update, module_function(model->reference, FUNCTION_UPDATE)))
        admit_no_trail(&inquiry);
}
