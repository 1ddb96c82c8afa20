/* Arm's MPS2 board with the AN386 image, a Cortex-M4. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 4M
  RAM   : ORIGIN = 0x20000000, LENGTH = 4M
}

ENTRY(on_reset)

SECTIONS
{
  .text : { LONG(ORIGIN(RAM) + LENGTH(RAM)) KEEP(*(.handlers)) *(.text*) *(.rodata*) } > FLASH
  .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  .bss : { bss_start = .; *(.bss*) bss_end = .; } > RAM
  data_in_flash = LOADADDR(.data);
  /DISCARD/ : { *(.ARM.exidx*) }
}
