// What the firmware needs of its board.

#pragma once

#include <stdbool.h>

// The firmware defines these two.
int main(void);
void on_tick(void);

void board_start_ticks(void);
void board_sleep(void);
void board_print(const char *text);
_Noreturn void board_exit(bool is_success);
