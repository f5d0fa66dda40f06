#include "codegen/cpu/dispatch.h"

static void write_test(Writer *writer, Version version, const Processor *checked)
{
    writer_append(writer, "if (1");
    if (version.processor != checked)
        for (const char *const *feature = version.processor->features; *feature; feature++)
            writer_print(writer, " &&\n    __builtin_cpu_supports(\"%s\")", *feature);
    if (version.extensions)
        writer_print(writer, " && nnc_can_use(%#x)", version.extensions);
    writer_append(writer, ")\n");
}

void write_dispatch(Writer *writer, const char *name, const char *type, const char *parameter,
                    VersionList versions)
{
    FOR_EACH (version, versions)
        writer_line(writer, "HIDDEN void %s(%s *%s);", version.name, type, parameter);
    writer_line(writer, "\nHIDDEN void %s(%s *%s)", name, type, parameter);
    writer_open_block(writer, "%s", "");
    FOR_EACH (version, versions) {
        if (version_index > 0)
            writer_append(writer, "else ");
        if (version_index + 1 < versions.count)
            write_test(writer, version, LIST_LAST(versions).processor);
        writer_line(writer, "%s%s(%s);", version_index + 1 < versions.count ? "    " : "",
                    version.name, parameter);
    }
    writer_close_block(writer);
    writer_blank_line(writer);
}
