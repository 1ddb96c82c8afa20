@ strips::multiply. r0 is the Tile, which is copied to the stack.

.set OFFSET, 12
.set PADDING, 24
.set STRIPS, 28
.set OUTPUT, 32
.set ROW_GAP, 40
.set ZERO_POINT, 48
.set FILTERS, 52
.set FRAME_BYTES, 56

.set HALF, {kernel} / 2
.set COLUMNS, ({width} - 1) * {stride} + {kernel}
.set STRIP_WORDS, (COLUMNS + 1) / 2
.set STRIP_BYTES, 4 * STRIP_WORDS
.set ROW_BYTES, 4 * STRIP_BYTES
.set GROUP_BYTES, 16 * (3 + {kernel} * HALF)

@ While transposing.
rows .req r0
rows_end .req r1
destination .req r2
offset .req r3
channels .req r4
outside .req r5
three_pixels .req r6
input .req r7
a .req r8
b .req r9
c .req r10
d .req r11
ab .req r12
cd .req lr

@ While multiplying. `channels` stays.
strip .req r0
output .req r1
packed .req r2
even_taps .req r3
odd_taps .req r5
x0 .req r6
x1 .req r7
sum0 .req r8
sum1 .req r9
sum2 .req r10
sum3 .req r11
sum4 .req r12
sum5 .req lr
@ The last sum is the last to start, so until then it holds the bias.
.irp pixel, 2, 3, 4, 5
    .if \pixel == {width} - 1
        bias .req sum\pixel
    .endif
.endr

@ Loads four channels of a column. Only those within half a window of an end can be padding.
.macro load_column register, column, address:vararg
    .if \column < COLUMNS
        .if \column < HALF || \column >= COLUMNS - HALF
            tst outside, #1 << (\column)
            ite eq
            ldreq \register, \address
            ldrne \register, [sp, #PADDING]
        .else
            ldr \register, \address
        .endif
    .endif
.endm

@ Widens a lane of two pairs of columns, or of the last pair, into that lane's strip.
.macro store_lane lane, column, first, second
    sxtb16 a, \first, ror #8 * (\lane % 2)
    .if \column + 2 < COLUMNS
        sxtb16 c, \second, ror #8 * (\lane % 2)
        strd a, c, [destination, #\lane * STRIP_BYTES + 2 * \column]
    .else
        str a, [destination, #\lane * STRIP_BYTES + 2 * \column]
    .endif
.endm

.macro transpose_four column
    .if \column > 0
        add input, input, channels, lsl #2
    .endif
    load_column a, \column, [input]
    load_column b, \column + 1, [input, channels]
    load_column c, \column + 2, [input, channels, lsl #1]
    load_column d, \column + 3, [input, three_pixels]
    pkhbt ab, a, b, lsl #16
    pkhtb b, b, a, asr #16
    .if \column + 2 < COLUMNS
        pkhbt cd, c, d, lsl #16
        pkhtb d, d, c, asr #16
    .endif
    store_lane 0, \column, ab, cd
    store_lane 1, \column, ab, cd
    store_lane 2, \column, b, d
    store_lane 3, \column, b, d
.endm

@ The products of one pixel with one word of a strip, which is word WORD from the first that these taps meet. A window
@ starts with a word or in its middle, and the tap that is left without a partner is its last or its first.
.macro products pixel, levels
    .set DISTANCE, WORD - \pixel * {stride} / 2
    .if \pixel >= {width}
    .elseif \pixel * {stride} % 2 == 0
        .if DISTANCE == 0 && ROW + PAIR == 0
            smlad sum\pixel, \levels, even_taps, bias
        .elseif DISTANCE == 0
            smlad sum\pixel, \levels, even_taps, sum\pixel
        .elseif DISTANCE == 1 && PAIR == HALF - 1
            smlabt sum\pixel, \levels, odd_taps, sum\pixel
        .endif
    .else
        .if DISTANCE == 0 && ROW + PAIR == 0
            smlatb sum\pixel, \levels, even_taps, bias
        .elseif DISTANCE == 0 && PAIR == 0
            smlatb sum\pixel, \levels, even_taps, sum\pixel
        .elseif DISTANCE == 1
            smlad sum\pixel, \levels, odd_taps, sum\pixel
        .endif
    .endif
.endm

@ Multiplies by word PAIR of the weights of row ROW. `strip` moves on to the next channel's with its first load.
.macro taps
    .if ROW + PAIR == 0
        ldrd bias, odd_taps, [packed], #8
    .else
        ldr odd_taps, [packed], #4
    .endif
    sxtb16 even_taps, odd_taps
    sxtb16 odd_taps, odd_taps, ror #8
    .set WORDS, STRIP_WORDS - HALF + 1
    .set WORD, 0
    .rept (WORDS + 1) / 2
        .set AT, ROW * ROW_BYTES + 4 * (PAIR + WORD) - STRIP_BYTES
        .if ROW + PAIR + WORD == 0
            ldrd x0, x1, [strip], #STRIP_BYTES
        .elseif WORD + 1 < WORDS
            ldrd x0, x1, [strip, #AT]
        .else
            ldr x0, [strip, #AT]
        .endif
        .irp levels, x0, x1
            .irp pixel, 0, 1, 2, 3, 4, 5
                products \pixel, \levels
            .endr
            .set WORD, WORD + 1
        .endr
    .endr
.endm

.macro store pixel, address:vararg
    .if \pixel < {width}
        strb sum\pixel, \address
    .endif
.endm

    ldm r0, {{r0-r12, lr}}
    push {{r0-r12, lr}}
    b 3f
2:  @ For each group of channels.
    ldm sp, {{rows, rows_end, destination, offset, channels, outside}}
3:  add three_pixels, channels, channels, lsl #1
4:  @ For each row of the input.
    ldm rows!, {{input}}
    add input, offset
    .irp column, 0, 4, 8, 12, 16
        .if \column < COLUMNS
            transpose_four \column
        .endif
    .endr
    adds destination, #ROW_BYTES
    cmp rows, rows_end
    bne 4b

    adds offset, #4
    str offset, [sp, #OFFSET]
    ldrd strip, output, [sp, #STRIPS]
    ldr packed, [sp, #FILTERS]
    adds x0, output, #4
    str x0, [sp, #OUTPUT]
    add x0, packed, #GROUP_BYTES
    str x0, [sp, #FILTERS]
5:  @ For each row of the output, and each channel of the group.
    .set ROW, 0
    .rept {kernel}
        .set PAIR, 0
        .rept HALF
            taps
            .set PAIR, PAIR + 1
        .endr
        .set ROW, ROW + 1
    .endr
    ldm packed!, {{x0, x1}}
    ldrd even_taps, odd_taps, [sp, #ZERO_POINT]
    .irp pixel, 0, 1, 2, 3, 4, 5
        .if \pixel < {width}
            scale {general}, sum\pixel, x0, x1, even_taps
        .endif
    .endr
    .if {width} > 3
        adds x0, output, channels
    .endif
    store 5, [x0, channels, lsl #2]
    store 4, [output, channels, lsl #2]
    store 3, [x0, channels, lsl #1]
    store 2, [output, channels, lsl #1]
    store 1, [output, channels]
    store 0, [output], #1
    cmp packed, odd_taps
    bne 5b

    ldrd x0, x1, [sp, #ROW_GAP]
    add output, x0
    sub packed, #GROUP_BYTES
    .if {stride} == 2
        adds strip, #ROW_BYTES
    .endif
    cmp strip, x1
    bne 5b

    ldrd x0, x1, [sp, #OUTPUT]
    cmp x0, x1
    bne 2b
    add sp, #FRAME_BYTES

purge load_column, store_lane, transpose_four, products, taps, store
