#include "support/modules.h"

#include "support/file.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>

void *open_module(Arena *arena, const char *name, int flags)
{
    Dl_info symbol;
    struct link_map *holder;
    dladdr1(open_module, &symbol, (void **)&holder, RTLD_DL_LINKMAP);
    char path[PATH_MAX] = "";
    if (!realpath(*holder->l_name ? holder->l_name : "/proc/self/exe", path))
        return dlopen(name, flags);
    const char *folder = path_folder(arena, path);
    const char *module = arena_format(arena, "%s/%s", folder, name);
    return dlopen(file_exists(module) ? module : arena_format(arena, "%s/../lib/%s", folder, name),
                  flags);
}
