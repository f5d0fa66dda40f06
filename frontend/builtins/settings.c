// Calls that give a setting instead of a tensor: types, initialisers and optimizers.
#include "frontend/builtins/builtin.h"

// ---- Types ----

static void take_tensor_extents(Call *call, Declared *declared)
{
    ValueList extents = further_arguments(call);
    if (extents.count < 1 || extents.count > MAX_TENSOR_RANK) {
        call_error(call, call->site->span, "a tensor has from 1 to %d axes, but this has %zu",
                   MAX_TENSOR_RANK, extents.count);
        return;
    }
    FOR_EACH (extent, extents)
        declared->extents[declared->rank++] = as_extent(call, extent);
}

static void take_extents(Call *call, Declared *declared)
{
    Kind kind = declared->kind;
    declared->rank = kind_rank(kind);
    declared->extents[AXIS_FEATURES] =
        constant_size(call, take_count(call, kind_axis_name(kind, AXIS_FEATURES), REQUIRED));
    for (int axis = AXIS_TIME; axis < declared->rank; axis++)
        if (is_given(call, kind_axis_name(kind, axis)))
            declared->extents[axis] = as_extent(call, take(call, kind_axis_name(kind, axis)));
    if (is_given(call, "dtype") && take(call, "dtype").kind == VALUE_NUMBER) {
        call_error(call, take(call, "dtype").span, "'%s' has no axis for this size",
                   call->function);
        report_help(call->diagnostics, kind == KIND_CNN
                                           ? "a volume is 'cnn3d(channels, depth, height, width)'"
                                           : "'tensor(batch, ...)' takes any axes");
    }
}

static Value expand_type(Call *call)
{
    Kind kind = (Kind)call->variant;
    Declared declared = {.kind = kind, .channels_last = kind == KIND_RNN};
    if (kind == KIND_TENSOR)
        take_tensor_extents(call, &declared);
    else
        take_extents(call, &declared);
    int dtype =
        is_given(call, "dtype") ? as_word(call, take(call, "dtype"), dtype_words, NULL) : -1;
    declared.stored = dtype < 0 ? STORED_FULL : (StoredAs)dtype;
    declared.indices = dtype >= 0 && !stored_is_half(declared.stored);
    if (is_given(call, "layout"))
        declared.channels_last = as_word(call, take(call, "layout"), layout_words, NULL) == 1;
    declared.wants_gradient = take_flag(call, "gradient", false);
    declared.shared = take_flag(call, "shared", false);
    declared.has_port_options =
        dtype >= 0 || declared.wants_gradient || declared.shared || is_given(call, "layout");
    return (Value){.kind = VALUE_TYPE, .declared = KEEP(call, declared)};
}

// ---- Initialisers ----

static Value initializer_value(Call *call, Initial initial)
{
    Initializer initializer = {.initial = initial};
    return (Value){.kind = VALUE_INITIALIZER, .initializer = KEEP(call, initializer)};
}

static Value expand_uniform(Call *call)
{
    double low = as_real(call, take(call, "lo"), RANGE_ANY);
    double high = as_real(call, take(call, "hi"), RANGE_ANY);
    if (low > high)
        call_error(call, call->site->span, "'uniform' needs 'lo' to be at most 'hi'");
    return initializer_value(call, (Initial){INITIAL_UNIFORM, low, high});
}

static Value expand_normal(Call *call)
{
    double deviation = take_real(call, "std", REQUIRED, RANGE_NONNEGATIVE);
    return initializer_value(call, (Initial){INITIAL_NORMAL, 0, deviation});
}

static Value expand_transposed(Call *call)
{
    Initializer initializer = *as_initializer(call, take(call, "initialiser"));
    initializer.is_transposed = true;
    return (Value){.kind = VALUE_INITIALIZER, .initializer = KEEP(call, initializer)};
}

// ---- Optimizers ----

static Value optimizer_value(Call *call, Optimizer settings)
{
    GivenOptimizer optimizer = {.settings = settings};
    Value only = is_given(call, "only") ? take(call, "only") : (Value){0};
    ValueList parts = only.kind == VALUE_LIST && only.list->count
                          ? *only.list
                          : (ValueList){&only, .count = only.kind != VALUE_ABSENT};
    FOR_EACH (part, parts) {
        part.purpose = only.purpose;
        if (part.kind == VALUE_STRING)
            LIST_PUSH(call->arena, optimizer.only, part.text);
        else
            reject_value(call, part, "a name such as \"encoder\", or a list of them,");
    }
    return (Value){.kind = VALUE_OPTIMIZER, .optimizer = KEEP(call, optimizer)};
}

static Value expand_optimizer(Call *call)
{
    OptimizerKind kind = (OptimizerKind)call->variant;
    bool is_adam = kind == OPTIMIZER_ADAM || kind == OPTIMIZER_ADAMW;
    Optimizer optimizer = {.kind = kind};
    optimizer.learning_rate = take_real(call, "lr", is_adam ? 1e-3 : REQUIRED, RANGE_NONNEGATIVE);
    optimizer.momentum = take_real(call, "momentum", 0, RANGE_NONNEGATIVE);
    optimizer.beta1 = take_real(call, "beta1", is_adam ? 0.9 : 0, RANGE_BELOW_ONE);
    optimizer.beta2 = is_adam ? take_real(call, "beta2", 0.999, RANGE_BELOW_ONE)
                              : take_real(call, "alpha", 0.99, RANGE_BELOW_ONE);
    optimizer.epsilon = take_real(call, "eps", 1e-8, RANGE_NONNEGATIVE);
    optimizer.weight_decay =
        take_real(call, "weight_decay", kind == OPTIMIZER_ADAMW ? 0.01 : 0, RANGE_NONNEGATIVE);
    optimizer.clip_norm = take_real(call, "clip_norm", 0, RANGE_NONNEGATIVE);
    return optimizer_value(call, optimizer);
}

static Value expand_full_batch(Call *call)
{
    Optimizer optimizer = {.kind = (OptimizerKind)call->variant};
    if (optimizer.kind == OPTIMIZER_SCG) {
        optimizer.sigma = take_real(call, "sigma", 5e-5, RANGE_POSITIVE);
        optimizer.damping = take_real(call, "lambda", 5e-7, RANGE_POSITIVE);
    } else {
        optimizer.damping = take_real(call, "mu", 1e-3, RANGE_POSITIVE);
        optimizer.damping_decrease = take_real(call, "mu_decrease", 0.1, RANGE_UNIT);
        optimizer.damping_increase = take_real(call, "mu_increase", 10, RANGE_POSITIVE);
        optimizer.damping_limit = take_real(call, "mu_max", 1e10, RANGE_POSITIVE);
        if (optimizer.damping_increase <= 1)
            call_error(call, call->site->span, "'lm' needs 'mu_increase' to be above 1");
    }
    optimizer.min_gradient = take_real(call, "min_gradient", 1e-6, RANGE_NONNEGATIVE);
    return optimizer_value(call, optimizer);
}

#define ADAM "lr, beta1, beta2, eps, weight_decay, clip_norm, only"

const Builtin setting_builtins[] = {
    {"ff", "features, dtype, shared, gradient", expand_type, KIND_FF},
    {"rnn", "features, time, dtype, layout, shared, gradient", expand_type, KIND_RNN},
    {"cnn", "channels, height, width, dtype, layout, shared, gradient", expand_type, KIND_CNN},
    {"cnn3d", "channels, depth, height, width, dtype, layout, shared, gradient", expand_type,
     KIND_CNN3D},
    {"tensor", "..., dtype, shared, gradient", expand_type, KIND_TENSOR},
    {"uniform", "lo, hi", expand_uniform, 0},
    {"normal", "std", expand_normal, 0},
    {"transposed", "initialiser", expand_transposed, 0},
    {"sgd", "lr, momentum, weight_decay, clip_norm, only", expand_optimizer, OPTIMIZER_SGD},
    {"adam", ADAM, expand_optimizer, OPTIMIZER_ADAM},
    {"adamw", ADAM, expand_optimizer, OPTIMIZER_ADAMW},
    {"rmsprop", "lr, alpha, eps, weight_decay, clip_norm, only", expand_optimizer,
     OPTIMIZER_RMSPROP},
    {"scg", "sigma, lambda, min_gradient", expand_full_batch, OPTIMIZER_SCG},
    {"lm", "mu, mu_decrease, mu_increase, mu_max, min_gradient", expand_full_batch, OPTIMIZER_LM},
    {0},
};
