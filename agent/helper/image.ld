/* The linker script of a helper's image. The image must work wherever two calls of mmap put it, with no loader. So each
   address equals its offset in the file, nothing is imported, and there are no relocations. The dynamic loader can load
   the image too. */

PHDRS {
    code PT_LOAD FILEHDR PHDRS FLAGS(5);
    data PT_LOAD FLAGS(6);
    dynamic PT_DYNAMIC;
    frames PT_GNU_EH_FRAME;
    stack PT_GNU_STACK FLAGS(6);
}

SECTIONS {
    . = SIZEOF_HEADERS;
    .dynsym : { *(.dynsym) } :code
    .gnu.hash : { *(.gnu.hash) }
    .dynstr : { *(.dynstr) }
    .rela.dyn : { *(.rela.*) }
    .rodata : { *(.rodata*) }
    .eh_frame_hdr : { *(.eh_frame_hdr) } :code :frames
    .eh_frame : { *(.eh_frame) } :code
    /* The code is padded so that the data begins at CODE_LEN, which src/lib.rs defines. */
    .text : { *(.text*) . += 0x7000 - ABSOLUTE(.); }
    .dynamic : { *(.dynamic) } :data :dynamic
    .data : { *(.data*) *(.bss*) } :data
}

ASSERT(SIZEOF(.rela.dyn) == 0, "the helper must need no relocation")
ASSERT(ADDR(.dynamic) == 0x7000, "the code must fit in CODE_LEN")
