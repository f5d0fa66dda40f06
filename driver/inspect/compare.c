#include "driver/inspect/compare.h"

#include <math.h>

// The interpreter works at the library's sizes, and finds each again from the earlier ones.
static const char *find_wrong_length(Arena *arena, Machine *machine)
{
    FOR_EACH (symbol, machine->module->symbols) {
        if (!symbol->is_found)
            continue;
        long long found = machine->sizes[symbol_index];
        long long expected =
            machine_variable(machine, module_find_variable(machine->module, symbol->name))->integer;
        if (found != expected)
            return arena_format(arena, "%s is %lld, but %lld in the interpreter", symbol->name,
                                found, expected);
    }
    return NULL;
}

Trial try_in_interpreter(const ModelCall *call, int64_t first_sample, const Table *values)
{
    const Model *model = call->model;
    Arena *arena = model->context->arena, *scratch = arena_create();
    Trial trial = {*call, first_sample, .expected.arena = arena};
    Machine *machine = machine_for_call(scratch, call, values);
    machine_run(machine, call_function(call));
    trial.wrong_length = find_wrong_length(arena, machine);
    TensorNumbers outputs = call_tensors(scratch, call, NNC_ROLE_OUTPUT);
    FOR_EACH (tensor, outputs) {
        const Variable *variable =
            module_find_variable(model->reference, model->library->tensors[tensor].name);
        const Number *numbers = machine_variable(machine, variable);
        Array array = call_array(call, tensor);
        double *expected = NEW_ARRAY(arena, double, array_count(&array));
        for (int64_t i = 0; i < array_count(&array); i++)
            expected[i] =
                element_is_float(variable->element) ? numbers[i].real : (double)numbers[i].integer;
        table_put_string(&trial.expected, variable->name, expected);
    }
    arena_destroy(scratch);
    return trial;
}

static double root_mean_square(TrialList trials, int tensor, const char *name)
{
    double squares = 0, count = 0;
    FOR_EACH (trial, trials) {
        const double *expected = table_get_string(&trial.expected, name);
        Array array = call_array(&trial.call, tensor);
        for (int64_t i = array_count(&array); i-- > 0;)
            if (isfinite(expected[i])) {
                squares += expected[i] * expected[i];
                count++;
            }
    }
    return count ? sqrt(squares / count) : 0;
}

static double relative_error(double found, double expected, double scale, bool is_whole)
{
    if (found == expected || (isnan(found) && isnan(expected)))
        return 0;
    if (is_whole || !isfinite(found) || !isfinite(expected))
        return INFINITY;
    scale = fmax(scale, fabs(expected));
    return fabs(found - expected) / (scale > 0 ? scale : 1);
}

// How far apart two results may be that differed only in their last digits before they were rounded
// to the output's type.
static double rounding_step(const Variable *output, const Node *value, double expected)
{
    if (output->layout.stored == STORED_F16)
        return fmax(fabs(expected) * 0x1p-10, 0x1p-24);
    if (output->layout.stored == STORED_BF16)
        return fabs(expected) * 0x1p-7;
    return output->layout.stored && value->opcode == OP_CAST &&
           element_is_float(value->operands[0]->element);
}

static Discrepancy find_discrepancy(TrialList trials, int number, const nnc_tensor *tensor)
{
    Discrepancy worst = {tensor->name, .rank = tensor->rank};
    double scale = root_mean_square(trials, number, tensor->name);
    const ModelCall *call = &trials.items[0].call;
    const Variable *output = module_find_variable(call->model->reference, tensor->name);
    const Node *value = function_assigned(call_function(call), output);
    bool is_finite = true;
    FOR_EACH (trial, trials) {
        const double *expected = table_get_string(&trial.expected, tensor->name);
        Array array = call_array(&trial.call, number);
        for (int64_t i = 0, count = array_count(&array); i < count; i++) {
            double found = array_element(&array, i);
            double error =
                relative_error(found, expected[i], scale, storage_kind(array.storage) != 'f');
            is_finite &= isfinite(found) != 0;
            if (error <= worst.error ||
                (isfinite(expected[i]) &&
                 fabs(found - expected[i]) <= rounding_step(output, value, expected[i])))
                continue;
            worst = (Discrepancy){tensor->name, error,      found,
                                  expected[i],  array.rank, .trial = trial_index};
            array_point(&array, i, worst.at);
            if (tensor->sample_axis >= 0)
                worst.at[tensor->sample_axis] += trial.first_sample;
        }
    }
    worst.is_finite = is_finite;
    return worst;
}

DiscrepancyList find_discrepancies(Arena *arena, TrialList trials)
{
    const ModelCall *call = &trials.items[0].call;
    TensorNumbers outputs = call_tensors(arena, call, NNC_ROLE_OUTPUT);
    DiscrepancyList list = {0};
    FOR_EACH (tensor, outputs)
        LIST_PUSH(arena, list,
                  find_discrepancy(trials, tensor, &call->model->library->tensors[tensor]));
    return list;
}
