// Classifies a handwritten digit: classify examples/digits/digits.onnx

#include <anabranch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char DRAWING[8][9] = {
    " .####. ",
    "    .#. ",
    "    ##  ",
    "  #####.",
    "  .##.. ",
    "   #.   ",
    "  .#    ",
    "  ##    ",
};

static void check(anb_status status) {
    if (status != ANB_OK) {
        fprintf(stderr, "error: %s\n", anb_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: classify digits.onnx\n");
        return EXIT_FAILURE;
    }
    anb_device device;
    anb_model model;
    anb_executable executable;
    const anb_dim batch = {"batch", 1};
    check(anb_device_open("auto", &device));
    check(anb_model_load(argv[1], &model));
    check(anb_model_compile(model, device, 0, &batch, 1, &executable));

    float image[8][8], logits[10];
    int64_t digit;
    for (int row = 0; row < 8; row++) {
        for (int column = 0; column < 8; column++) {
            char ink = DRAWING[row][column];
            image[row][column] = ink == '#' ? 1.0f : ink == '.' ? 0.5f : 0.0f;
        }
    }
    const anb_input input = {image, sizeof image};
    const anb_output outputs[] = {{logits, sizeof logits}, {&digit, sizeof digit}};
    check(anb_executable_run(executable, &input, 1, outputs, 2));
    printf("%" PRId64 "\n", digit);

    check(anb_executable_free(executable));
    check(anb_model_free(model));
    check(anb_device_free(device));
    return EXIT_SUCCESS;
}
