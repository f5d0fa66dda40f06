// A kernel that starts early begins by waiting for the one before it, and only then lets the next
// one start, so it overlaps no other. The wait orders ordinary loads and stores, but not
// ld.global.nc, which is for data that nothing writes while the kernel runs.
//
// Both changes are made in the PTX. In the source, the compiler may move a load above the wait, and
// makes it ld.global.nc even through some pointers that are not `__restrict__`. This way it also
// keeps all that it gains from that word, and sm_80 can share its work.
//
// But nvJitLink, which assembles that PTX, ignores setmaxnreg, and waits for every wgmma in a
// kernel that calls a function. So kernels for sm_90a wait in their source, and have no
// `__restrict__` at all.
#include "codegen/cuda/overlap.h"

#include <stdlib.h>
#include <string.h>

// Only ld.global.nc can be started ahead of earlier stores. That is worth more than the overlap to
// a recurrence, and to the unrolled epilogue of a direct GEMM.
bool starts_early(const Launch *launch)
{
    bool early = !launch->cooperative;
    FOR_EACH (part, launch->parts)
        FOR_EACH (schedule, part.stages)
            early &= (schedule.stage->loop == launch->kernel->loop || part.warp_chain) &&
                     !(schedule.draft.mapping.kind == MAPPING_DIRECT &&
                       schedule.draft.work->epilogue_loads);
    return early;
}

void write_overlap(Writer *writer, const Launch *launch)
{
    if (starts_early(launch))
        writer_line(writer, "asm volatile(\"griddepcontrol.wait;\" ::: \"memory\");");
    if (!launch->cooperative)
        writer_line(writer, "asm volatile(\"griddepcontrol.launch_dependents;\" ::: \"memory\");");
}

static bool is_listed(StringList names, const char *text)
{
    FOR_EACH (name, names)
        if (strncmp(text, name, strlen(name)) == 0 && text[strlen(name)] == '(')
            return true;
    return false;
}

// Copies up to the end of the next `mark`, or of the text. Returns the rest, or NULL.
static const char *copy_through(Writer *writer, const char *text, const char *mark)
{
    const char *found = strstr(text, mark), *rest = found ? found + strlen(mark) : NULL;
    writer_print(writer, "%.*s", (int)(rest ? (size_t)(rest - text) : strlen(text)), text);
    return rest;
}

// Returns what follows the kernel's body.
static const char *copy_with_ordinary_loads(Writer *writer, const char *body)
{
    static const char space[] = "ld.global", read_only[] = "ld.global.nc";
    const char *end = strstr(body, "\n.visible .entry ");
    end = end ? end : body + strlen(body);
    for (const char *load;
         (load = memmem(body, (size_t)(end - body), read_only, strlen(read_only)));
         body = load + strlen(read_only))
        writer_print(writer, "%.*s%s", (int)(load - body), body, space);
    return body;
}

const char *overlapping_ptx(Arena *arena, const DeviceUnit *unit, const char *ptx)
{
    Writer writer = {.arena = arena};
    writer_append(&writer, NNC_PTX_THAT_WAITS);
    const char *rest = copy_through(&writer, ptx, "\n.target sm_");
    char *after_number;
    if (rest && strtol(rest, &after_number, 10) < 90) {
        writer_append(&writer, "90");
        rest = after_number;
    }
    size_t waiting = 0;
    while (rest && (rest = copy_through(&writer, rest, "\n.visible .entry "))) {
        bool early = is_listed(unit->early, rest), cooperative = is_listed(unit->cooperative, rest);
        if (!(rest = copy_through(&writer, rest, "\n{\n")))
            return ptx;
        waiting += early;
        writer_append(&writer, early ? "\tgriddepcontrol.wait;\n" : "");
        writer_append(&writer, cooperative ? "" : "\tgriddepcontrol.launch_dependents;\n");
        rest = early ? copy_with_ordinary_loads(&writer, rest) : rest;
    }
    // Text of another form is left alone, and without the first line nothing starts early.
    return waiting == unit->early.count ? writer_text(&writer) : ptx;
}
