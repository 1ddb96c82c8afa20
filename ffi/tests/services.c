// Counters, tables, arrays and queues, and what every object does with bad pointers.

#include "check.h"

static void counters_hand_out_numbers_with_no_gaps(void) {
    anb_memory memory;
    anb_counters *counters;
    uint32_t number;
    size_t count;
    WITH_MEMORY(memory, anb_counters_new(&memory, &counters));
    EXPECT(ANB_EMPTY, anb_counters_delete(counters, ANB_COUNTER_EVENTS, &number));
    for (uint32_t expected = 0; expected < 64; expected++) {
        OK(anb_counters_apply(counters, ANB_COUNTER_STREAMS, &number));
        CHECK(number == expected);
    }
    EXPECT(ANB_FULL, anb_counters_apply(counters, ANB_COUNTER_STREAMS, &number));
    EXPECT(ANB_INVALID, anb_counters_apply(counters, 2, &number));
    OK(anb_counters_apply(counters, ANB_COUNTER_EVENTS, &number));
    CHECK(number == 0);
    OK(anb_counters_delete(counters, ANB_COUNTER_STREAMS, &number));
    OK(anb_counters_count(counters, ANB_COUNTER_STREAMS, &count));
    CHECK(number == 63 && count == 63);
    OK(anb_counters_reset(counters));
    OK(anb_counters_count(counters, ANB_COUNTER_EVENTS, &count));
    CHECK(count == 0);
    OK(anb_counters_free(counters));
    free(memory.start);
}

static void a_handle_never_comes_to_mean_another_item(void) {
    anb_memory memory;
    anb_table *table;
    int items[2];
    uint64_t first, second;
    void *found;
    size_t len;
    WITH_MEMORY(memory, anb_table_new(1, &memory, &table));
    OK(anb_table_insert(table, &items[0], &first));
    EXPECT(ANB_FULL, anb_table_insert(table, &items[1], &second));
    OK(anb_table_remove(table, first, &found));
    CHECK(found == &items[0]);
    OK(anb_table_insert(table, &items[1], &second));
    EXPECT(ANB_STALE, anb_table_get(table, first, &found));
    EXPECT(ANB_STALE, anb_table_remove(table, 0, &found));
    OK(anb_table_get(table, second, &found));
    OK(anb_table_len(table, &len));
    CHECK(found == &items[1] && len == 1);
    OK(anb_table_free(table));
    free(memory.start);
}

static void skipped_elements_read_as_zeros(bool is_fixed) {
    anb_memory memory;
    anb_array *array;
    char text[12];
    size_t len;
    WITH_MEMORY(memory, anb_array_new(3, 4, is_fixed, &memory, &array));
    OK(anb_array_write(array, 1, "old", 3));
    OK(anb_array_clear(array));
    OK(anb_array_write(array, 2, "two", 3));
    OK(anb_array_write(array, 0, "nil", 3));
    EXPECT(ANB_FULL, anb_array_write(array, 4, "far", 3));
    EXPECT(ANB_FULL, anb_array_write(array, SIZE_MAX, "far", 3));
    EXPECT(ANB_INVALID, anb_array_write(array, 0, "ab", 2));
    EXPECT(ANB_INVALID, anb_array_read(array, 3, text, 3));
    OK(anb_array_read(array, 2, text, 3));
    OK(anb_array_len(array, &len));
    CHECK(memcmp(text, "two", 3) == 0 && len == 3);
    size_t bytes = is_fixed ? 12 : 9;
    EXPECT(ANB_INVALID, anb_array_stack(array, text, bytes - 3));
    OK(anb_array_stack(array, text, bytes));
    CHECK(memcmp(text, "nil\0\0\0two\0\0\0", bytes) == 0);
    OK(anb_array_free(array));
    free(memory.start);
}

static void a_queue_keeps_its_order_and_its_last_items(void) {
    anb_memory memory;
    anb_queue *queue;
    uint16_t next = 0, item;
    size_t len;
    WITH_MEMORY(memory, anb_queue_new(sizeof item, 3, &memory, &queue));
    OK(anb_queue_put(queue, &next, sizeof next));
    OK(anb_queue_clear(queue));
    EXPECT(ANB_EMPTY, anb_queue_pop(queue, &item, sizeof item));
    for (uint16_t oldest = 0; oldest < 7; oldest++) {
        while (anb_queue_put(queue, &next, sizeof next) == ANB_OK) next++;
        EXPECT(ANB_FULL, anb_queue_put(queue, &next, sizeof next));
        OK(anb_queue_pop(queue, &item, sizeof item));
        CHECK(item == oldest);
    }
    OK(anb_queue_finish(queue));
    EXPECT(ANB_ENDED, anb_queue_put(queue, &next, sizeof next));
    EXPECT(ANB_INVALID, anb_queue_pop(queue, &item, 1));
    OK(anb_queue_get(queue, &item, sizeof item));
    OK(anb_queue_len(queue, &len));
    CHECK(item == 7 && len == 2);
    OK(anb_queue_pop(queue, &item, sizeof item));
    OK(anb_queue_pop(queue, &item, sizeof item));
    EXPECT(ANB_ENDED, anb_queue_pop(queue, &item, sizeof item));
    OK(anb_queue_free(queue));
    free(memory.start);
}

static void bad_pointers_get_a_status(void) {
    anb_memory memory = allocate(512), copy = allocate(512);
    anb_memory odd = {(char *)memory.start + 4, 500, 0}, absent = {NULL, 512, 0};
    anb_queue *queue = NULL;
    size_t lens[2];
    EXPECT(ANB_NULL, anb_queue_new(1, 1, NULL, &queue));
    EXPECT(ANB_NULL, anb_queue_new(1, 1, &absent, &queue));
    EXPECT(ANB_NULL, anb_queue_new(1, 1, &memory, NULL));
    EXPECT(ANB_MISALIGNED, anb_queue_new(1, 1, &odd, &queue));
    EXPECT(ANB_INVALID, anb_queue_new(0, 1, &memory, &queue));
    EXPECT(ANB_TOO_SMALL, anb_queue_new(SIZE_MAX / 2, 3, &memory, &queue));
    CHECK(memory.needed == SIZE_MAX && queue == NULL);

    OK(anb_queue_new(1, 1, &memory, &queue));
    memcpy(copy.start, memory.start, 512);
    EXPECT(ANB_NULL, anb_queue_len(NULL, lens));
    EXPECT(ANB_NULL, anb_queue_len(queue, NULL));
    EXPECT(ANB_NULL, anb_queue_put(queue, NULL, 1));
    EXPECT(ANB_MISALIGNED, anb_queue_len((anb_queue *)((char *)queue + 1), lens));
    EXPECT(ANB_MISALIGNED, anb_queue_len(queue, (size_t *)((char *)lens + 1)));
    EXPECT(ANB_STALE, anb_queue_len(copy.start, lens));
    EXPECT(ANB_STALE, anb_table_len((anb_table *)queue, lens));
    OK(anb_queue_free(queue));
    EXPECT(ANB_STALE, anb_queue_len(queue, lens));
    EXPECT(ANB_STALE, anb_queue_free(queue));
    free(memory.start);
    free(copy.start);
}

int main(void) {
    CHECK(strcmp(anb_version(), PACKAGE_VERSION) == 0);
    CHECK(strcmp(anb_status_message(12345), "unknown status") == 0);
    counters_hand_out_numbers_with_no_gaps();
    a_handle_never_comes_to_mean_another_item();
    skipped_elements_read_as_zeros(false);
    skipped_elements_read_as_zeros(true);
    a_queue_keeps_its_order_and_its_last_items();
    bad_pointers_get_a_status();
}
