// A library calls another's function through a slot that the loader fills in. Its table of
// relocations says which slot has which name.
#include "support/imports.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(performance-no-int-to-ptr): ELF holds addresses as integers

static Elf64_Xword dynamic_value(const struct link_map *map, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// The loader has already added the library's base to these, where it could write to them.
static const void *dynamic_table(const struct link_map *map, Elf64_Sxword tag)
{
    Elf64_Addr address = dynamic_value(map, tag);
    return (const void *)(address < map->l_addr ? map->l_addr + address : address);
}

static void fill_slot(Elf64_Addr slot, void *function)
{
    Elf64_Addr page_bytes = (Elf64_Addr)getpagesize();
    if (mprotect((void *)(slot & -page_bytes), page_bytes, PROT_READ | PROT_WRITE) == 0)
        __atomic_store_n((void **)slot, function, __ATOMIC_RELAXED);
}

// NOLINTEND(performance-no-int-to-ptr)

void redirect_import(void *library, const char *name, void *replacement)
{
    struct link_map *map;
    if (dlinfo(library, RTLD_DI_LINKMAP, &map) != 0)
        return;
    const Elf64_Rela *relocations = dynamic_table(map, DT_JMPREL);
    const Elf64_Sym *symbols = dynamic_table(map, DT_SYMTAB);
    const char *names = dynamic_table(map, DT_STRTAB);
    size_t count = dynamic_value(map, DT_PLTRELSZ) / sizeof *relocations;
    for (size_t i = 0; i < count; i++)
        if (strcmp(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name, name) == 0)
            fill_slot(map->l_addr + relocations[i].r_offset, replacement);
}
