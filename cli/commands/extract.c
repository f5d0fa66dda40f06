// nnc extract: one member of an ensemble, as the weights of an ordinary model.
#include "driver/extract.h"

#include "cli/commands/commands.h"

bool command_extract(Context *context)
{
    if (!options_given(&context->options, "--member") || !context->options.output)
        return misuse(context, "say which member and where to: --member K -o FILE");
    return extract_member(context);
}
