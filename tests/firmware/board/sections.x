/* QEMU loads each section where it runs, and its RAM starts as zeros, so start-up has nothing to copy or clear. */
ENTRY(board_reset)
SECTIONS {
    .boot : { KEEP(*(.boot)) } > BOOT
    .text : { *(.text .text.*) } > FLASH
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > FLASH
    .data : { *(.data .data.* .sdata .sdata.*) } > RAM
    .bss (NOLOAD) : { *(.bss .bss.* .sbss .sbss.*) } > RAM
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .eh_frame) }
}
board_stack_top = ORIGIN(RAM) + LENGTH(RAM);
