// Decides which stored tensors learn, and which of their readings belong together.
#include "frontend/onnx/tuning/tuning.h"

#include <string.h>

typedef struct {
    Importer *importer;
    Arena *arena;
    Exporter exporter;
    bool has_initializers;    // of floats, with axes
    bool names_its_constants; // some Constant nodes of that kind bear names from the model
    Table names;              // that are taken
} Judge;

// A stored tensor's elements, in the model's precision.
typedef struct {
    const void *data;
    int64_t count;
    bool is_uniform, is_zero;
    bool is_mask; // to add before a softmax: zeros, and something hugely negative
} Contents;

typedef struct {
    OnnxUse use;
    const char *reason;
} Verdict;

static Contents contents_of(const Judge *judge, const Stored *stored)
{
    const Module *module = judge->importer->module;
    const Node *node = stored->node;
    Contents contents = {.count = shape_count(module->sizes, &node->shape)->constant,
                         .is_uniform = true};
    if (node->variable) {
        contents.data = convert_elements(judge->arena, node->variable->data, contents.count,
                                         node->element, module->real);
    } else {
        while (node->operand_count) // a single number, with axes
            node = node->operands[0];
        contents.data = convert_elements(
            judge->arena, arena_copy(judge->arena, &node->number.real, sizeof(double)), 1,
            ELEMENT_F64, module->real);
    }
    double first = number_load(module->real, contents.data, 0).real;
    int64_t zeros = 0, huge = 0;
    for (int64_t i = 0; i < contents.count && (contents.is_uniform || zeros + huge == i); i++) {
        double value = number_load(module->real, contents.data, i).real;
        contents.is_uniform &= value == first;
        zeros += value == 0;
        huge += value <= -1e4;
    }
    contents.is_zero = zeros == contents.count;
    contents.is_mask = huge > 0 && zeros + huge == contents.count;
    return contents;
}

// ---- One reading ----

static bool is_named_as_weight(const char *name)
{
    return (strstr(name, "weight") || strstr(name, "kernel")) && !strstr(name, "mask");
}

static const Verdict exporters_constant = {ONNX_FROZEN, "the exporter's constant"};

static Verdict judge_in_layer(const Judge *judge, const Stored *stored, const Contents *contents,
                              unsigned places, bool is_nameless)
{
    // An operator needs these operands even where the model's layer has none.
    if (is_nameless && contents->is_uniform && places & (PLACE_SCALE | PLACE_BIAS))
        return stored->is_initializer || judge->has_initializers || judge->names_its_constants
                   ? exporters_constant
                   : (Verdict){ONNX_UNDECIDED, "it could be a weight or a constant"};
    if (is_literal(stored) && (judge->has_initializers || judge->names_its_constants))
        return exporters_constant;
    return (Verdict){ONNX_LEARNED,
                     places & PLACES_OF_BIASES ? "a layer's bias" : "a layer's weight"};
}

static bool is_plain_constant(const Judge *judge, const Stored *stored, const Contents *contents,
                              unsigned places, bool is_nameless)
{
    bool is_torch_tensor = judge->exporter.is_torch && stored->is_initializer && !is_nameless;
    if (!stored->is_initializer)
        return contents->count == 1 || judge->has_initializers ||
               (is_nameless && judge->names_its_constants);
    if (places == PLACE_STATE && contents->is_zero)
        return !is_torch_tensor;
    return contents->count == 1 && (stored->node->shape.rank ? is_nameless : !is_torch_tensor);
}

// `is_nameless`: nothing says that it was a tensor of the model.
static Verdict judge_by_place(const Judge *judge, const Stored *stored, const Contents *contents,
                              unsigned places, bool is_nameless)
{
    if (contents->is_mask)
        return (Verdict){ONNX_FROZEN, "a mask"};
    if (places & PLACES_OF_LAYERS && stored->node->shape.rank)
        return judge_in_layer(judge, stored, contents, places, is_nameless);
    if (places & PLACE_LIKELY && is_named_as_weight(stored->name))
        return (Verdict){ONNX_LEARNED, "a layer's weight"};
    if (is_plain_constant(judge, stored, contents, places, is_nameless))
        return exporters_constant;
    return (Verdict){ONNX_UNDECIDED, "it could be a weight or a constant"};
}

static Verdict judge_by_owner(const char *owner)
{
    return strncmp(owner, "p_", 2) == 0 ? (Verdict){ONNX_LEARNED, "a parameter, as the file notes"}
                                        : (Verdict){ONNX_FROZEN, "a buffer, as the file notes"};
}

// ---- One stored tensor ----

static bool is_listed(StringList names, const char *name)
{
    FOR_EACH (listed, names)
        if (strcmp(listed, name) == 0)
            return true;
    return false;
}

// The variable that inference gives the tensor, if that is saved with the weights.
static const Variable *saved_variable(const Judge *judge, const Stored *stored)
{
    const Module *module = judge->importer->module;
    const Variable *variable = stored->original->node->variable;
    bool is_saved = variable && variable->role != ROLE_CONSTANT &&
                    variable->element == module->real &&
                    module_find_variable(module, variable->name) == variable;
    return is_saved ? variable : NULL;
}

static const char *take_name(Judge *judge, const char *wanted)
{
    const char *name = wanted;
    for (int number = 1; table_get_string(&judge->names, name); number++)
        name = arena_format(judge->arena, "%s.%d", wanted, number);
    table_put_string(&judge->names, name, name);
    return name;
}

static Weight *add_weight(Judge *judge, Stored *stored, const Contents *contents, Verdict verdict,
                          const char *owner)
{
    const Variable *saved = saved_variable(judge, stored);
    const Exporter *exporter = &judge->exporter;
    bool is_saved_one = saved && stored == stored->original && !stored->first_weight;
    // What the exporter has folded is laid out otherwise than the tensor that it came from.
    const char *name = owner && table_get_string(&exporter->arguments, stored->name)
                           ? table_get_string(&exporter->targets, owner)
                           : stored->name;
    Weight *weight = NEW(judge->arena, Weight);
    *weight = (Weight){{.name = is_saved_one ? saved->name : take_name(judge, name),
                        .shape = stored->node->shape,
                        .data = contents->data,
                        .use = verdict.use,
                        .reason = verdict.reason,
                        .source = saved ? saved->name : NULL},
                       .stored = stored};
    stored->first_weight = stored->first_weight ? stored->first_weight : weight;
    LIST_PUSH(judge->arena, judge->importer->survey->weights, weight);
    return weight;
}

// A reading, and what it says of its tensor.
typedef struct {
    Reading *reading;
    const char *owner;
    Verdict verdict;
    bool is_apart; // it shares nothing with the others that have no owner
} Claim;

static void find_owners(const Judge *judge, const Stored *stored, const Contents *contents,
                        Claim *claims)
{
    const char *own = table_get_string(&judge->exporter.arguments, stored->name);
    bool is_claimed = false;
    FOR_EACH (reading, stored->readings) {
        Claim *claim = &claims[reading_index];
        *claim = (Claim){.reading = reading};
        if (reading->places & ~PLACE_STATISTIC)
            claim->owner = find_owner(judge->importer, &judge->exporter, stored, reading);
        is_claimed |= own && claim->owner == own;
    }
    // Only a tensor of equal elements is likely to have been merged with something unrelated.
    for (Claim *claim = claims; claim < claims + stored->readings.count; claim++)
        if (!claim->owner && claim->reading->places & ~PLACE_STATISTIC &&
            !(is_claimed && contents->is_uniform))
            claim->owner = own;
}

static void judge_claims(const Judge *judge, const Stored *stored, const Contents *contents,
                         Claim *claims)
{
    bool is_nameless = is_made_up(&judge->exporter, stored) || judge->exporter.targets.count;
    int open_claims = 0;
    for (Claim *claim = claims; claim < claims + stored->readings.count; claim++) {
        unsigned places = claim->reading->places;
        claim->verdict = claim->owner ? judge_by_owner(claim->owner)
                         : places == PLACE_STATISTIC
                             ? (Verdict){ONNX_FROZEN, "a batch norm's statistic"}
                         : places ? judge_by_place(judge, stored, contents, places, is_nameless)
                                  : (Verdict){ONNX_FROZEN, "no gradient reaches it"};
        open_claims += !claim->owner && claim->verdict.use != ONNX_FROZEN;
    }
    // Layers that have never trained start out equal, so an exporter may have merged them.
    if (open_claims < 2 || !contents->is_uniform || judge->exporter.marks_twins ||
        is_listed(judge->importer->options->tied, stored->name))
        return;
    for (Claim *claim = claims; claim < claims + stored->readings.count; claim++)
        if (!claim->owner && claim->verdict.use != ONNX_FROZEN) {
            claim->verdict = (Verdict){ONNX_UNDECIDED, "it could be one weight or several"};
            claim->is_apart = true;
        }
}

static bool belong_together(const Claim *one, const Claim *other, bool is_tied)
{
    if ((one->verdict.use == ONNX_FROZEN) != (other->verdict.use == ONNX_FROZEN))
        return false;
    return is_tied || one->verdict.use == ONNX_FROZEN ||
           (!one->is_apart && !other->is_apart && one->owner == other->owner);
}

static void join_or_add(Judge *judge, Stored *stored, const Contents *contents, const Claim *claims,
                        const Claim *claim)
{
    bool is_tied = is_listed(judge->importer->options->tied, stored->name);
    for (const Claim *other = claims; other < claims + stored->readings.count; other++) {
        Weight *weight = other->reading->weight;
        if (!weight || !belong_together(claim, other, is_tied))
            continue;
        if (claim->verdict.use == ONNX_LEARNED) {
            weight->public.use = ONNX_LEARNED;
            weight->public.reason = claim->verdict.reason;
        }
        claim->reading->weight = weight;
        return;
    }
    claim->reading->weight = add_weight(judge, stored, contents, claim->verdict, claim->owner);
    claim->reading->weight->public.shared_name = claim->is_apart ? stored->name : NULL;
}

// The first weight gets the tensor's name, so the reading with the best right to it goes first.
static int turn_of(const Judge *judge, const Stored *stored, const Claim *claim)
{
    if (claim->owner && claim->owner == table_get_string(&judge->exporter.arguments, stored->name))
        return 0;
    return claim->verdict.use != ONNX_FROZEN ? 1 : claim->reading->places ? 2 : 3;
}

static void judge_stored(Judge *judge, Stored *stored)
{
    enum { LAST_TURN = 3 };
    Contents contents = contents_of(judge, stored);
    Claim *claims = NEW_ARRAY(judge->arena, Claim, stored->readings.count);
    find_owners(judge, stored, &contents, claims);
    judge_claims(judge, stored, &contents, claims);
    const OnnxOptions *options = judge->importer->options;
    bool is_saved = saved_variable(judge, stored) || is_listed(options->learned, stored->name);
    for (int turn = 0; turn <= LAST_TURN; turn++)
        for (Claim *claim = claims; claim < claims + stored->readings.count; claim++) {
            if (turn_of(judge, stored, claim) != turn)
                continue;
            if (turn == LAST_TURN && stored->first_weight) // a comparison sees the present values
                claim->reading->weight = stored->first_weight;
            else if (claim->verdict.use != ONNX_FROZEN || saved_variable(judge, stored) ||
                     (is_saved && !stored->first_weight))
                join_or_add(judge, stored, &contents, claims, claim);
        }
    if (!stored->first_weight && stored == stored->original && saved_variable(judge, stored))
        add_weight(judge, stored, &contents, (Verdict){ONNX_FROZEN, "only its copies are used"},
                   NULL);
}

// ---- The user's word ----

static bool answers_to(const Weight *weight, const char *name)
{
    const char *shared_name = weight->public.shared_name;
    return strcmp(weight->public.name, name) == 0 || (shared_name && !strcmp(shared_name, name));
}

static void check_names(const Judge *judge, StringList names, const char *option)
{
    const Survey *survey = judge->importer->survey;
    FOR_EACH (name, names) {
        bool is_known = table_get_string(&judge->names, name);
        FOR_EACH (stored, survey->stored)
            is_known |= strcmp(stored->name, name) == 0;
        if (!is_known)
            refuse(judge->importer,
                   "'%s' lists '%s', but the model stores no such tensor of floats", option,
                   printable(judge->arena, name));
    }
}

static void apply_list(const Judge *judge, StringList names, StringList others, Verdict verdict)
{
    FOR_EACH (name, names) {
        if (is_listed(others, name))
            refuse(judge->importer, "'%s' cannot be both frozen and learned",
                   printable(judge->arena, name));
        FOR_EACH (weight, judge->importer->survey->weights)
            if (answers_to(weight, name) && !is_listed(others, weight->public.name)) {
                weight->public.use = verdict.use;
                weight->public.reason = verdict.reason;
            }
    }
}

void judge_weights(Importer *importer)
{
    const OnnxOptions *options = importer->options;
    Survey *survey = importer->survey;
    Judge judge = {importer, importer->arena, find_exporter(importer),
                   .names.arena = importer->arena};
    find_places(importer);
    FOR_EACH (stored, survey->stored) {
        const Variable *saved = saved_variable(&judge, stored);
        if (saved)
            table_put_string(&judge.names, saved->name, saved);
        if (!stored->node->shape.rank)
            continue;
        judge.has_initializers |= stored->is_initializer;
        judge.names_its_constants |=
            !stored->is_initializer && !is_made_up(&judge.exporter, stored);
    }
    FOR_EACH (stored, survey->stored)
        if (stored->readings.count || saved_variable(&judge, stored))
            judge_stored(&judge, stored);
    check_names(&judge, options->frozen, "frozen");
    check_names(&judge, options->learned, "learned");
    check_names(&judge, options->tied, "tied");
    apply_list(&judge, options->frozen, options->learned, (Verdict){ONNX_FROZEN, "as listed"});
    apply_list(&judge, options->learned, options->frozen, (Verdict){ONNX_LEARNED, "as listed"});
    survey->is_complete = true;
}

Survey *survey_create(Arena *arena)
{
    Survey *survey = NEW(arena, Survey);
    survey->steps_by_number.arena = arena;
    return survey;
}

OnnxWeightList list_weights(const Importer *importer)
{
    OnnxWeightList weights = {0};
    FOR_EACH (weight, importer->survey->weights)
        LIST_PUSH(importer->arena, weights, &weight->public);
    return weights;
}
