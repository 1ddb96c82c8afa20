// Generators, on a decoder whose tokens are bytes. It runs in the repository's root.

#include "check.h"

#define FOLDER "examples/decoder"
#define ANSWER "2, 3."

enum { START = 256, END = 257 };

static const uint32_t PROMPT[] = {START, '1', ',', ' '};

typedef struct {
    anb_generator generator;
    char text[32];
    size_t len;
    // After so many tokens the callback returns false, or sets the flag.
    size_t break_at, stop_at;
} listener;

static bool listen_to(void *context, uint32_t token) {
    listener *heard = context;
    CHECK(heard->len + 1 < sizeof heard->text);
    heard->text[heard->len++] = token == END ? '$' : (char)token;
    EXPECT(ANB_BUSY, anb_generator_truncate(heard->generator, 0));
    if (heard->len == heard->stop_at) OK(anb_generator_stop(heard->generator, true));
    return heard->len != heard->break_at;
}

static void generates(listener heard, anb_decoding decoding, const char *text, anb_finish finish) {
    anb_generated generated;
    OK(anb_generator_generate(heard.generator, &decoding, listen_to, &heard, &generated));
    CHECK(strcmp(heard.text, text) == 0);
    CHECK(generated.finish == finish && generated.tokens == strlen(text));
    CHECK((generated.decode_tokens_per_s > 0) == (generated.tokens > 1));
}

static void it_stops_and_goes_on(anb_generator generator) {
    const anb_decoding greedy = {0};
    const listener plain = {.generator = generator};
    OK(anb_generator_feed(generator, PROMPT, 4));
    generates(plain, greedy, ANSWER "$", ANB_FINISH_END_TOKEN);

    OK(anb_generator_truncate(generator, 4));
    generates(plain, (anb_decoding){.max_tokens = 1}, "2", ANB_FINISH_LIMIT);
    generates((listener){.generator = generator, .break_at = 2}, greedy, ", ", ANB_FINISH_STOPPED);
    generates((listener){.generator = generator, .stop_at = 1}, greedy, "3", ANB_FINISH_STOPPED);
    generates(plain, greedy, "", ANB_FINISH_STOPPED);
    OK(anb_generator_stop(generator, false));
    generates(plain, (anb_decoding){.temperature = 9, .top_k = 1}, ".$", ANB_FINISH_END_TOKEN);
}

static void a_fork_outlives_its_source(anb_generator generator) {
    anb_generator fork;
    size_t len, capacity;
    OK(anb_generator_truncate(generator, 4));
    OK(anb_generator_fork(generator, &fork));
    OK(anb_generator_free(generator));
    EXPECT(ANB_STALE, anb_generator_stop(generator, true));
    generates((listener){.generator = fork}, (anb_decoding){.ignore_end = true}, ANSWER "$", ANB_FINISH_CACHE_FULL);
    OK(anb_generator_length(fork, &len, &capacity));
    CHECK(len == 10 && capacity == 10);
    OK(anb_generator_free(fork));
}

static void bad_arguments_get_a_status(anb_generator generator) {
    anb_generated generated;
    EXPECT(ANB_INVALID, anb_generator_generate(generator, &(anb_decoding){0}, listen_to, NULL, &generated));
    CHECK(strstr(anb_last_error(), "empty"));
    EXPECT(ANB_INVALID, anb_generator_feed(generator, (uint32_t[11]){0}, 11));
    CHECK(strstr(anb_last_error(), "capacity"));
    EXPECT(ANB_INVALID, anb_generator_feed(generator, &(uint32_t){END + 1}, 1));
    EXPECT(ANB_NULL, anb_generator_feed(generator, NULL, 1));
    OK(anb_generator_feed(generator, PROMPT, 1));
    EXPECT(ANB_NULL, anb_generator_generate(generator, &(anb_decoding){0}, NULL, NULL, &generated));
    EXPECT(ANB_NULL, anb_generator_generate(generator, NULL, listen_to, NULL, &generated));
    const anb_decoding too_likely = {.temperature = 1, .top_p = 2};
    EXPECT(ANB_INVALID, anb_generator_generate(generator, &too_likely, listen_to, NULL, &generated));
    CHECK(strstr(anb_last_error(), "top-p"));
    OK(anb_generator_truncate(generator, 0));
}

int main(void) {
    anb_device device;
    anb_generator generator;
    OK(anb_device_open("cpu", &device));
    EXPECT(ANB_IO, anb_generator_load("absent", device, 0, 0, &generator));
    EXPECT(ANB_INVALID, anb_generator_load("examples/digits", device, 0, 0, &generator));
    OK(anb_generator_load(FOLDER, device, 2, 10, &generator));
    OK(anb_device_free(device));
    bad_arguments_get_a_status(generator);
    it_stops_and_goes_on(generator);
    a_fork_outlives_its_source(generator);
}
