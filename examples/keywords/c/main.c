// Says which keyword each clip holds. The model runs kernel by kernel, so that an LED goes on blinking meanwhile.

#include "board.h"
#include "keywords.h"

#define LEDS (*(volatile uint32_t *)0x40028000)

extern const int8_t clips[], clips_end[];
// What each of the model's outputs stands for.
static const char *const LABELS[KEYWORDS_OUTPUT_LEN] = {"silence", "unknown", "yes", "no"};

static keywords_arena arena;
static volatile bool is_due;
static uint32_t changes;

void on_tick(void) {
    static uint32_t milliseconds;
    if (++milliseconds % 10 == 0) is_due = true;
}

// Stands for the firmware's own work, which is due every 10 ms.
static void blink(void) {
    if (!is_due) return;
    is_due = false;
    LEDS = ++changes % 2;
}

static void print(const char *before, uint32_t number, const char *after) {
    char digits[11] = {0}, *first = &digits[10];
    do *--first = '0' + number % 10;
    while (number /= 10);
    board_print(before);
    board_print(first);
    board_print(after);
}

int main(void) {
    board_start_ticks();
    for (const int8_t *clip = clips; clip < clips_end; clip += KEYWORDS_INPUT_LEN) {
        __builtin_memcpy(keywords_input(&arena), clip, KEYWORDS_INPUT_LEN);

        // keywords_run(&arena) would run every kernel at once.
        uint32_t done = 0;
        while (keywords_step(&arena, &done)) blink();

        const int8_t *scores = keywords_output(&arena);
        uint32_t best = 0;
        for (uint32_t label = 1; label < KEYWORDS_OUTPUT_LEN; label++) {
            if (scores[label] > scores[best]) best = label;
        }
        board_print(LABELS[best]);
        // A softmax gives levels of 1/256, from -128 up.
        print(" (", (scores[best] + 128) * 100 / 256, "%)\n");
    }
    print("the LED changed ", changes, " times\n");
    return 0;
}
