#include "driver/inventory.h"

static void list_tensors(Arena *arena, Inventory *inventory)
{
    for (int i = 0; i < inventory->library->tensor_count; i++) {
        const nnc_tensor *tensor = &inventory->library->tensors[i];
        LIST_PUSH(arena, inventory->items,
                  (InventoryItem){tensor->name, tensor->role, tensor->element, tensor->rank,
                                  tensor->axes});
    }
}

static void list_weights(Arena *arena, Inventory *inventory)
{
    for (int i = 0; i < inventory->library->variable_count; i++) {
        const nnc_variable *weight = &inventory->library->variables[i];
        bool trained = weight->role == NNC_ROLE_PARAMETER;
        if (!trained && weight->role != NNC_ROLE_STATISTIC)
            continue;
        nnc_axis *axes = NEW_ARRAY(arena, nnc_axis, weight->rank);
        for (int axis = 0; axis < weight->rank; axis++)
            axes[axis].extent = weight->extents[axis];
        LIST_PUSH(arena, inventory->items,
                  (InventoryItem){weight->name, weight->role, weight->element, weight->rank, axes});
        *(trained ? &inventory->parameter_count : &inventory->statistic_count) +=
            (int64_t)(weight->bytes / nnc_element_bytes(weight->element));
    }
}

static void try_instance(Model *model, Inventory *inventory)
{
    const nnc_descriptor *library = model->library;
    if (library->create(&model->instance, NULL) != NNC_OK) {
        inventory->problem = arena_string(model->context->arena, library->error());
        return;
    }
    inventory->device = library->device_text(model->instance);
    inventory->has_embedded_weights = library->is_trained(model->instance);
}

Inventory take_inventory(Model *model)
{
    Arena *arena = model->context->arena;
    Inventory inventory = {.library = model->library, .sizes = model_size_names(model)};
    for (int i = 0; i < model->library->entry_count; i++)
        if (model->library->entries[i].name)
            LIST_PUSH(arena, inventory.calls, model->library->entries[i].name);
    list_tensors(arena, &inventory);
    list_weights(arena, &inventory);
    try_instance(model, &inventory);
    return inventory;
}
