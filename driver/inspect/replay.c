#include "driver/inspect/replay.h"

#include "driver/finding.h"
#include "ir/tensor/watch.h"

#include <math.h>
#include <string.h>

int64_t call_samples(const ModelCall *call)
{
    int size = call->model->library->sample_size;
    return size < 0 ? 1 : call->sizes[size];
}

Array call_array(const ModelCall *call, int tensor)
{
    Array array = model_tensor_layout(call->model, tensor, call->sizes);
    array.data = call->tensors[tensor];
    return array;
}

TensorNumbers call_tensors(Arena *arena, const ModelCall *call, nnc_role role)
{
    const nnc_descriptor *library = call->model->library;
    const nnc_entry *entry = &library->entries[call->entry];
    TensorNumbers numbers = {0};
    for (int i = 0; i < entry->tensor_count; i++)
        if (library->tensors[entry->tensors[i]].role == role)
            LIST_PUSH(arena, numbers, entry->tensors[i]);
    return numbers;
}

// Random draws depend on a sample's place in the call.
bool call_can_split(const ModelCall *call)
{
    const nnc_descriptor *library = call->model->library;
    const nnc_entry *entry = &library->entries[call->entry];
    for (int i = 0; i < entry->tensor_count; i++) {
        const nnc_tensor *tensor = &library->tensors[entry->tensors[i]];
        if (tensor->role == NNC_ROLE_OUTPUT && tensor->sample_axis < 0)
            return false;
    }
    return library->sample_size >= 0 && !library->mixing_layer &&
           !function_has(call_function(call), OP_RANDOM);
}

ModelCall call_part(Arena *arena, const ModelCall *call, int64_t first, int64_t count)
{
    const nnc_descriptor *library = call->model->library;
    const nnc_entry *entry = &library->entries[call->entry];
    int64_t *sizes = arena_copy(arena, call->sizes, (size_t)library->size_count * sizeof *sizes);
    void **tensors = NEW_ARRAY(arena, void *, library->tensor_count);
    bool is_whole = count == call_samples(call);
    if (!is_whole)
        sizes[library->sample_size] = count;
    for (int i = 0; i < entry->tensor_count; i++) {
        int tensor = entry->tensors[i], axis = library->tensors[tensor].sample_axis;
        Array array = call_array(call, tensor);
        if (!is_whole && axis >= 0)
            array = array_slice(&array, axis, first, count);
        tensors[tensor] = allocate_tensor(arena, array_bytes(&array));
        array_copy(&array, array.storage, tensors[tensor]);
    }
    return (ModelCall){call->model, call->entry, sizes, tensors};
}

typedef struct {
    int64_t place;
    double value;
} Search;

static bool pass_finite(const double *values, int64_t count, void *context)
{
    Search *search = context;
    for (int64_t i = 0; i < count; i++, search->place++)
        if (!isfinite(search->value = values[i]))
            return false;
    return true;
}

BadOutput find_bad_output(const ModelCall *call)
{
    TensorNumbers outputs = call_tensors(call->model->context->arena, call, NNC_ROLE_OUTPUT);
    FOR_EACH (number, outputs) {
        const nnc_tensor *tensor = &call->model->library->tensors[number];
        Array array = call_array(call, number);
        Search search = {0};
        if (watched_value_name(tensor->name) || array_visit(&array, pass_finite, &search))
            continue;
        BadOutput bad = {tensor, .value = search.value};
        array_point(&array, search.place, bad.at);
        bad.sample = tensor->sample_axis < 0 ? 0 : bad.at[tensor->sample_axis];
        return bad;
    }
    return (BadOutput){0};
}

static Number *numbers_of(Arena *arena, Element element, const void *data, int64_t count)
{
    Number *numbers = NEW_ARRAY(arena, Number, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = number_load(element, data, i);
    return numbers;
}

static Number *numbers_given(Arena *arena, const Variable *tensor, const Array *array)
{
    int64_t count = array_count(array);
    if (!tensor->layout.stored)
        return numbers_of(arena, tensor->element, array->data, count);
    Number *numbers = NEW_ARRAY(arena, Number, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = number_from(tensor->element, array_element(array, i));
    return numbers;
}

bool read_instance(const Model *model, Table *values)
{
    Arena *arena = model->context->arena;
    *values = (Table){.arena = arena};
    FOR_EACH (variable, model->reference->variables) {
        const nnc_variable *held = model_variable(model, variable->name);
        if (!held || variable->role == ROLE_GRADIENT || variable->role == ROLE_RESULT)
            continue;
        Arena *scratch = arena_create();
        void *data = allocate_tensor(scratch, held->bytes);
        bool read =
            model_ok(model, model->library->get(model->instance, held->name, data, held->bytes));
        int64_t count = (int64_t)held->bytes / element_bytes(variable->element);
        table_put_pointer(values, variable, numbers_of(arena, variable->element, data, count));
        arena_destroy(scratch);
        if (!read)
            return false;
    }
    return true;
}

Machine *machine_for_call(Arena *arena, const ModelCall *call, const Table *values)
{
    const nnc_descriptor *library = call->model->library;
    const Module *module = call->model->reference;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, module->symbols.count);
    FOR_EACH (symbol, module->symbols) {
        for (int i = 0; i < library->size_count; i++)
            if (strcmp(symbol->name, library->size_names[i]) == 0)
                sizes[symbol_index] = call->sizes[i];
        if (symbol->is_found)
            sizes[symbol_index] = model_found_size(call->model, symbol);
    }
    Machine *machine = NEW(arena, Machine);
    *machine = (Machine){arena, module, sizes, .values.arena = arena, .goes_by_steps = true};
    FOR_EACH (variable, module->variables)
        table_put_pointer(&machine->values, variable, table_get_pointer(values, variable));
    for (nnc_role role = NNC_ROLE_INPUT; role <= NNC_ROLE_TARGET; role++) {
        TensorNumbers given = call_tensors(arena, call, role);
        FOR_EACH (tensor, given) {
            const Variable *variable = module_find_variable(module, library->tensors[tensor].name);
            Array array = call_array(call, tensor);
            table_put_pointer(&machine->values, variable, numbers_given(arena, variable, &array));
        }
    }
    return machine;
}

const Function *call_function(const ModelCall *call)
{
    const Model *model = call->model;
    return call->entry == NNC_ENTRY_RUN
               ? module_function(model->reference, FUNCTION_RUN)
               : module_find_function(model->reference, model->context->options.entry);
}
