/* The tables that are made read-only after relocation have to end with a page. GNU ld would pad the
   file before them; this pads the memory after them. 64 bytes allow for their alignment. */
LD_FEATURE("SANE_EXPR")
SECTIONS {
    .relro_padding (NOLOAD) : {
        . += (0 - (SIZEOF_HEADERS + (ADDR(.rodata) - ADDR(.gnu.hash)) + SIZEOF(.rodata) +
                   SIZEOF(.data.rel.ro) + SIZEOF(.dynamic) + SIZEOF(.got) + 64))
             & (CONSTANT(MAXPAGESIZE) - 1);
    }
} INSERT AFTER .got;
