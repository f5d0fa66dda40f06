// Levenberg–Marquardt: the change δ solves (JᵀJ + μI) δ = −Jᵀr, for the residuals r of the training
// samples and their Jacobian J.
//
// Assumes that the loss is a mean of squares, and that samples do not affect each other. A row of J
// is then a gradient of the model on one sample, mapped over its residuals and over the samples.
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/train/search.h"

#include <assert.h>

// Below this the damping could round to 0, and never rise again.
static const double least_damping = 1e-20;
static const char cotangent_name[] = "optimizer.cotangent", residual_name[] = "optimizer.residual";

// What the loss squares, with zeros at absent steps and at the samples that do not train.
static Node *find_residuals(Builder *builder, Node *node)
{
    assert(node->operand_count > 0);
    if (node->opcode == OP_POWER ||
        (node->opcode == OP_MULTIPLY && node->operands[0] == node->operands[1]))
        return node->operands[0];
    if (node->opcode != OP_SELECT)
        return find_residuals(builder, node->operands[0]);
    return build_select(builder, node->operands[0], find_residuals(builder, node->operands[1]),
                        node->operands[2]);
}

static void shape_for_one(Shape *shape, const Symbol *batch, const Size *one)
{
    for (int d = 0; d < shape->rank; d++)
        shape->extents[d] = size_substitute(shape->extents[d], batch, one);
}

static void take_one_sample(Module *module, Function *function)
{
    const Symbol *batch = module->symbols.items[0];
    const Size *one = size_constant(module->sizes, 1);
    FOR_EACH (variable, module->variables)
        shape_for_one(&variable->shape, batch, one);
    FOR_EACH (node, function->nodes)
        shape_for_one(&node->shape, batch, one);
}

static void forget_gradients(Module *module)
{
    VariableList variables = module->variables;
    module->variables = (VariableList){0};
    FOR_EACH (variable, variables)
        if (variable->role == ROLE_GRADIENT || variable->role == ROLE_OUTPUT)
            table_put_string(&module->variables_by_name, variable->name, NULL);
        else
            LIST_PUSH(module->arena, module->variables, variable);
}

// A module whose gradient function gives the residuals r of one sample, and the gradient of c · r.
static Module *one_sample_module(const Module *whole)
{
    Module *module = module_clone(whole);
    forget_gradients(module);
    Function *evaluate = module_function(module, FUNCTION_EVALUATE);
    Function *function = module_add_function(module, FUNCTION_GRADIENT);
    function->nodes = evaluate->nodes;
    function->assignments = evaluate->assignments;
    module_remove_function(module, evaluate);
    take_one_sample(module, function);
    Builder builder = {module, function, {.layer = "jacobian"}};
    Variable *loss = module_find_variable(module, RESULT_LOSS);
    Node *residuals = find_residuals(&builder, function_assigned(function, loss));
    residuals =
        build_reshape(&builder, residuals, SHAPE(shape_count(module->sizes, &residuals->shape)));
    Variable *cotangent =
        module_add_variable(module, cotangent_name, ROLE_INPUT, module->real, residuals->shape);
    function->assignments.count = 0;
    build_assign(&builder, loss, build_dot(&builder, build_load(&builder, cotangent), residuals));
    function_drop_dead_nodes(function);
    differentiate(module);
    return module;
}

static Node *build_identity(Builder *builder, Shape shape)
{
    SizePool *pool = builder->module->sizes;
    const Size *offset = size_subtract(size_axis(pool, 0), size_axis(pool, 1));
    return build_with_constant(builder, OP_EQUAL, build_index(builder, ELEMENT_I32, shape, offset),
                               0);
}

// A function that assigns [J r] for one sample: a row for each of its residuals.
static const Function *rows_of_one_sample(const Search *search)
{
    Module *module = one_sample_module(search->builder->module);
    const Function *gradient = module_function(module, FUNCTION_GRADIENT);
    const Size *count = module_find_variable(module, cotangent_name)->shape.extents[0];
    Builder builder = {module, module_add_function(module, FUNCTION_STEP), {.layer = "jacobian"}};
    Copier copier = copier_create(&builder, count);
    copier_bind(&copier, cotangent_name,
                build_cast(&builder, build_identity(&builder, SHAPE(count, count)), module->real));
    copy_function(&copier, gradient);

    NodeList columns = {0};
    Node *residuals = NULL;
    FOR_EACH (assignment, gradient->assignments) {
        const Size *width = shape_count(module->sizes, &assignment.variable->shape);
        Node *part =
            build_reshape(&builder, copy_of(&copier, assignment.value), SHAPE(count, width));
        if (assignment.variable->role == ROLE_GRADIENT)
            LIST_PUSH(module->arena, columns, part);
        else
            residuals = part; // c · r, for each unit vector c
    }
    LIST_PUSH(module->arena, columns, residuals);
    Node *rows = build_concat(&builder, columns.items, (int)columns.count, 1);
    build_assign(
        &builder,
        module_add_variable(module, residual_name, ROLE_OUTPUT, rows->element, rows->shape), rows);
    function_drop_dead_nodes(builder.function);
    return builder.function;
}

// [J r], as [sample, residual, weight].
static Node *build_rows(Search *search)
{
    Builder *builder = search->builder;
    Module *module = builder->module;
    const Function *one_sample = rows_of_one_sample(search);
    const Size *batch = module->symbols.items[0]->value;
    Copier copier = copier_create(builder, batch);
    search_bind(search, &copier, search->now.weights);
    FOR_EACH (variable, module->variables) {
        if (variable->role != ROLE_INPUT && variable->role != ROLE_TARGET)
            continue;
        Shape shape = variable->shape;
        shape.extents[0] = size_constant(module->sizes, 1);
        copier_bind(&copier, variable->name,
                    build_reshape(builder, build_load(builder, variable),
                                  shape_with_first_axis(batch, &shape)));
    }
    copy_function(&copier, one_sample);
    return copy_of(&copier, one_sample->assignments.items[0].value);
}

// [JᵀJ + μI, Jᵀr], as [1, weight, weight + 1].
static Node *build_system(Search *search, Node *damping)
{
    Builder *builder = search->builder;
    SizePool *pool = builder->module->sizes;
    Node *rows = build_rows(search);
    const Size *sample = size_axis(pool, 2), *residual = size_axis(pool, 3);
    Shape shape = SHAPE(search->length, size_plus(search->length, 1));
    Node *products = build_contract(builder, rows, INDEX_MAP(sample, residual, size_axis(pool, 0)),
                                    rows, INDEX_MAP(sample, residual, size_axis(pool, 1)), shape,
                                    SHAPE(rows->shape.extents[0], rows->shape.extents[1]));
    Node *system = build_select(builder, build_identity(builder, shape),
                                build_add(builder, products, damping), products);
    return build_reshape(builder, system, shape_with_first_axis(size_constant(pool, 1), &shape));
}

// Gauss–Jordan elimination, a column at each step of a scan. The matrix is positive definite, so it
// needs no pivoting; if rounding spoils that, the trial fails and the damping rises.
static Node *solve(Builder *builder, Node *system)
{
    SizePool *pool = builder->module->sizes;
    const Size *step = size_axis(pool, 0), *one = size_constant(pool, 1);
    const Size *length = system->shape.extents[1], *width = system->shape.extents[2];
    Node *matrix = build_scan(builder, system, SHAPE(length, length, width), 0, false);
    Node *pivot =
        build_view(builder, matrix, SHAPE(length, one, one), INDEX_MAP(step, step, step), 0);
    Node *row = build_view(builder, matrix, SHAPE(length, one, width),
                           INDEX_MAP(step, step, size_axis(pool, 2)), 0);
    Node *column = build_view(builder, matrix, SHAPE(length, length, one),
                              INDEX_MAP(step, size_axis(pool, 1), step), 0);
    row = build_divide(builder, row, pivot);
    Node *next =
        build_select(builder, build_identity(builder, column->shape), row,
                     build_subtract(builder, matrix, build_multiply(builder, column, row)));
    scan_set_next(matrix, next);
    return build_view(builder, next, SHAPE(length),
                      INDEX_MAP(size_plus(length, -1), size_axis(pool, 0), length), 0);
}

Proposal propose_by_lm(Search *search)
{
    Builder *builder = search->builder;
    const Optimizer *optimizer = &builder->module->optimizer;
    search_move(search, build_binary(builder, OP_LESS, search->trial.loss, search->old.loss));

    Node *old = search_recall(search, "damping", (Shape){0});
    Node *decrease = search_setting(search, "mu_decrease", optimizer->damping_decrease);
    Node *increase = search_setting(search, "mu_increase", optimizer->damping_increase);
    Node *damping =
        build_multiply(builder, old, build_select(builder, search->accepted, decrease, increase));
    damping = build_with_constant(builder, OP_MAXIMUM, damping, least_damping);
    damping = build_select(builder, search->first, search_setting(search, "mu", optimizer->damping),
                           damping);
    search_keep(search, old, damping);

    Node *change = build_unary(builder, OP_NEGATE, solve(builder, build_system(search, damping)));
    Node *limit = search_setting(search, "mu_max", optimizer->damping_limit);
    return (Proposal){change, build_binary(builder, OP_LESS, limit, damping)};
}
