#include "codegen/cuda/architectures.h"

#include "codegen/cuda/schedule.h"
#include "support/writer.h"

#include <stdlib.h>
#include <string.h>

// 80 for "sm_80"; 0 for anything not of that form.
static int parse_arch(const char *name)
{
    if (strncmp(name, "sm_", 3) != 0)
        return 0;
    size_t digits = strspn(name + 3, "0123456789");
    return digits >= 2 && digits <= 3 && !name[3 + digits] ? (int)strtol(name + 3, NULL, 10) : 0;
}

bool archs_contain(ArchList archs, int wanted)
{
    FOR_EACH (arch, archs)
        if (arch == wanted)
            return true;
    return false;
}

static int compare_archs(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

static const char *unsupported_arch(Arena *arena, int arch, ArchList supported)
{
    Writer writer = {.arena = arena};
    writer_print(&writer, "this NVRTC cannot compile for sm_%d; it knows", arch);
    FOR_EACH (known, supported)
        writer_print(&writer, "%s sm_%d", known_index ? "," : "", known);
    if (arch < supported.items[0])
        writer_print(&writer, ". For older GPUs, set NNC_NVRTC to the libnvrtc.so of CUDA 12");
    return writer_text(&writer);
}

// Without NVRTC, source can still be emitted for any architecture.
const char *read_archs(Arena *arena, StringList names, ArchList *archs)
{
    const char *ignored = NULL;
    const Toolkit *toolkit = names.count ? toolkit_open(arena, NULL, &ignored) : NULL;
    ArchList supported = toolkit ? toolkit_archs(toolkit, arena) : (ArchList){0};
    FOR_EACH (name, names) {
        int arch = parse_arch(name);
        if (!arch)
            return arena_format(arena, "'%s' is not an architecture such as sm_80", name);
        if (supported.count && !archs_contain(supported, arch))
            return unsupported_arch(arena, arch, supported);
        if (!archs_contain(*archs, arch))
            LIST_PUSH(arena, *archs, arch);
    }
    if (!archs->items) {
        LIST_PUSH(arena, *archs, 80);
        LIST_PUSH(arena, *archs, 90);
    }
    qsort(archs->items, archs->count, sizeof(int), compare_archs);
    return NULL;
}

ArchList generations_of(Arena *arena, ArchList archs)
{
    ArchList generations = {0};
    for (size_t i = archs.count; i-- > 0;)
        if (!archs_contain(generations, generation_of(archs.items[i])))
            LIST_PUSH(arena, generations, generation_of(archs.items[i]));
    return generations;
}

Gpu generation_gpu(ArchList archs, int generation)
{
    Gpu gpu = gpu_for_arch(NNC_SM_90A);
    FOR_EACH (arch, archs) {
        if (generation_of(arch) != generation)
            continue;
        int64_t least = gpu.shared_bytes;
        gpu = gpu_for_arch(arch);
        gpu.shared_bytes = least < gpu.shared_bytes ? least : gpu.shared_bytes;
    }
    return gpu;
}

int next_generation(ArchList generations, int generation)
{
    int next = 0;
    FOR_EACH (newer, generations)
        if (newer > generation)
            next = newer;
    return next;
}
