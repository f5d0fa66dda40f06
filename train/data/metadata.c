#include "train/data/metadata.h"

json_t *metadata_by_tensor(const Model *model, const char *key)
{
    const char *text = model->library->get_metadata(model->instance, key);
    json_t *fields = text ? json_loads(text, 0, NULL) : NULL;
    if (json_is_object(fields))
        return json_hold(fields);
    json_decref(fields);
    return json_hold(json_object());
}

bool metadata_set_for_tensor(const Model *model, const char *key, const char *tensor, json_t *value)
{
    json_t *fields = metadata_by_tensor(model, key);
    json_object_set_new(fields, tensor, value);
    json_incref(fields);
    json_let_go(fields);
    const char *text = json_text_as(model->context->arena, fields, 0); // with every digit
    return model_ok(model, model->library->set_metadata(model->instance, key, text));
}
