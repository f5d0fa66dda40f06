// nnc check: the layer table.
#include "driver/check.h"

#include "cli/commands/commands.h"

bool command_check(Context *context)
{
    const char *table = describe_source(context);
    return table && write_result(context, table);
}
