// From a module's `run` to the bytes of an ONNX file.
#include "codegen/onnx/export.h"

#include "codegen/onnx/exporter.h"
#include "ir/tensor/found.h"

// The versions of the file format that came with the two opsets.
enum { USUAL_FORMAT = 8, ATTENTION_FORMAT = 11 };

// What else inference assigns are its reports of bad data, for which ONNX has no means.
static void keep_only_outputs(Function *function)
{
    size_t kept = 0;
    FOR_EACH (assignment, function->assignments)
        if (assignment.variable->role == ROLE_OUTPUT)
            function->assignments.items[kept++] = assignment;
    function->assignments.count = kept;
    function_drop_dead_nodes(function);
}

// By node id: whether anything reads it from outside its recurrence.
static bool *find_leaving(Arena *arena, const Function *function, const Recurrences *found)
{
    bool *leaves = NEW_ARRAY(arena, bool, function->nodes.count);
    FOR_EACH (node, function->nodes)
        for (int i = 0; i < node->operand_count; i++)
            if (found->recurrence_of[node->operands[i]->id] != found->recurrence_of[node->id])
                leaves[node->operands[i]->id] = true;
    FOR_EACH (assignment, function->assignments)
        leaves[assignment.value->id] = true;
    return leaves;
}

static void write_recurrence(Exporter *exporter, const Recurrences *found,
                             const Recurrence *recurrence, const bool *leaves)
{
    NodeList leaving = {0};
    FOR_EACH (node, recurrence->nodes)
        if (leaves[node->id])
            LIST_PUSH(exporter->arena, leaving, node);
    exporter->origin = recurrence->scan->origin;
    const char *cell = leaving.count == 1 ? try_cell(exporter, recurrence, leaving.items[0]) : NULL;
    if (cell)
        table_put_pointer(&exporter->values, leaving.items[0], cell);
    else
        write_scan(exporter, found, recurrence, leaving);
}

static void write_function(Exporter *exporter)
{
    const Function *function = exporter->function;
    FOR_EACH (variable, exporter->module->variables)
        claim_name(exporter, variable->name);
    FOR_EACH (variable, exporter->module->variables)
        if (variable->role == ROLE_INPUT)
            add_input_port(exporter, variable);
    Recurrences found = find_recurrences(exporter->arena, exporter->module, function);
    const bool *leaves = find_leaving(exporter->arena, function, &found);
    FOR_EACH (node, found.order) {
        const Recurrence *recurrence = found.recurrence_of[node->id];
        if (!recurrence)
            write_node(exporter, node);
        else if (node == recurrence->scan)
            write_recurrence(exporter, &found, recurrence, leaves);
    }
    FOR_EACH (output, exporter->module->variables) {
        const Node *node = function_assigned(function, output);
        if (node)
            add_output_port(exporter, output, value_of(exporter, node));
    }
}

static bool pack_model(Exporter *exporter, Bytes *file)
{
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT, *opsets[] = {&opset};
    opset.domain = "";
    opset.has_version = true;
    opset.version = exporter->opset;
    Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
    model.has_ir_version = true;
    model.ir_version = exporter->opset == USUAL_OPSET ? USUAL_FORMAT : ATTENTION_FORMAT;
    model.n_opset_import = COUNT_OF(opsets);
    model.opset_import = opsets;
    model.producer_name = "nnc";
    model.producer_version = NNC_VERSION;
    model.graph = finish_graph(exporter);
    size_t size = onnx__model_proto__get_packed_size(&model);
    if (size > INT32_MAX) {
        report_error(exporter->diagnostics, (Span){0},
                     "the model takes %zu bytes, but an ONNX file holds less than 2 GiB", size);
        return false;
    }
    uint8_t *data = arena_allocate(exporter->arena, size, 1);
    *file = (Bytes){(const char *)data, onnx__model_proto__pack(&model, data)};
    return true;
}

bool onnx_export(Module *module, Diagnostics *diagnostics, Bytes *file)
{
    if (module_finds_sizes(module)) {
        report_error(diagnostics, (Span){0},
                     "a model that finds a length from its data cannot be written as ONNX");
        return false;
    }
    Function *function = module_function(module, FUNCTION_RUN);
    if (function)
        keep_only_outputs(function);
    if (!function || !function->assignments.count) {
        report_error(diagnostics, (Span){0}, "the model has no outputs to write as ONNX");
        return false;
    }
    Table empty = {.arena = module->arena};
    Exporter exporter = {module->arena,        module,         function,        diagnostics,
                         .opset = USUAL_OPSET, .names = empty, .values = empty, .sizes = empty,
                         .constants = empty};
    exporter.graph = &exporter.main;
    int earlier_errors = diagnostics->error_count;
    write_function(&exporter);
    return diagnostics->error_count == earlier_errors && pack_model(&exporter, file);
}
