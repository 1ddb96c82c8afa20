// Start-up, the tick, and semihosting for a Cortex-M4, with no C library.

#include "board.h"

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)
#define TICK_CONTROL REGISTER(0xe000e010)
#define TICK_RELOAD REGISTER(0xe000e014)

enum { WRITE_STRING = 0x04, EXIT = 0x18, EXIT_SUCCESS = 0x20026, EXIT_FAILURE = 0x20023 };

extern char data_in_flash[], data_start[], data_end[], bss_start[], bss_end[];

static void ask_debugger(uint32_t operation, uintptr_t argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { ask_debugger(WRITE_STRING, (uintptr_t)text); }

void board_exit(bool is_success) {
    for (;;) ask_debugger(EXIT, is_success ? EXIT_SUCCESS : EXIT_FAILURE);
}

void board_start_ticks(void) {
    TICK_RELOAD = 25000;
    TICK_CONTROL = 7; // Count the core's cycles, and interrupt.
}

void board_sleep(void) { __asm__ volatile("wfi" ::: "memory"); }

void on_reset(void) {
    COPROCESSOR_ACCESS |= 0xf << 20; // The floating-point unit.
    __builtin_memcpy(data_start, data_in_flash, (uintptr_t)data_end - (uintptr_t)data_start);
    __builtin_memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    board_exit(main() == 0);
}

static void on_fault(void) { board_exit(false); }

__attribute__((section(".handlers"), used)) static void (*const HANDLERS[15])(void) = {
    [0] = on_reset, [1] = on_fault, [2] = on_fault, [14] = on_tick};
