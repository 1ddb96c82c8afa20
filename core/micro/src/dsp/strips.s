@ strips::multiply. r0 is the Tile, which is copied to the stack.

@ Symbols start with .L, lest they meet the firmware's own.
.set .Lhalf, {kernel} / 2
.set .Lcolumns, ({width} - 1) * {stride} + {kernel}
.set .Lstrip_words, (.Lcolumns + 1) / 2
.set .Lstrip_bytes, 4 * .Lstrip_words
.set .Lrow_bytes, 4 * .Lstrip_bytes
.set .Lgroup_bytes, 16 * (3 + {kernel} * .Lhalf)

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
    .if \column < .Lcolumns
        .if \column < .Lhalf || \column >= .Lcolumns - .Lhalf
            tst outside, #1 << (\column)
            ite eq
            ldreq \register, \address
            ldrne \register, [sp, #{padding}]
        .else
            ldr \register, \address
        .endif
    .endif
.endm

@ Widens a lane of two pairs of columns, or of the last pair, into that lane's strip.
.macro store_lane lane, column, first, second
    sxtb16 a, \first, ror #8 * (\lane % 2)
    .if \column + 2 < .Lcolumns
        sxtb16 c, \second, ror #8 * (\lane % 2)
        strd a, c, [destination, #\lane * .Lstrip_bytes + 2 * \column]
    .else
        str a, [destination, #\lane * .Lstrip_bytes + 2 * \column]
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
    .if \column + 2 < .Lcolumns
        pkhbt cd, c, d, lsl #16
        pkhtb d, d, c, asr #16
    .endif
    store_lane 0, \column, ab, cd
    store_lane 1, \column, ab, cd
    store_lane 2, \column, b, d
    store_lane 3, \column, b, d
.endm

@ The products of one pixel with one word of a strip, which is word .Lword from the first that these taps meet. A window
@ starts with a word or in its middle, and the tap that is left without a partner is its last or its first.
.macro products pixel, levels
    .set .Ldistance, .Lword - \pixel * {stride} / 2
    .if \pixel >= {width}
    .elseif \pixel * {stride} % 2 == 0
        .if .Ldistance == 0 && .Lrow + .Lpair == 0
            smlad sum\pixel, \levels, even_taps, bias
        .elseif .Ldistance == 0
            smlad sum\pixel, \levels, even_taps, sum\pixel
        .elseif .Ldistance == 1 && .Lpair == .Lhalf - 1
            smlabt sum\pixel, \levels, odd_taps, sum\pixel
        .endif
    .else
        .if .Ldistance == 0 && .Lrow + .Lpair == 0
            smlatb sum\pixel, \levels, even_taps, bias
        .elseif .Ldistance == 0 && .Lpair == 0
            smlatb sum\pixel, \levels, even_taps, sum\pixel
        .elseif .Ldistance == 1
            smlad sum\pixel, \levels, odd_taps, sum\pixel
        .endif
    .endif
.endm

@ Multiplies by word .Lpair of the weights of row .Lrow. `strip` moves on to the next channel's with its first load.
.macro taps
    .if .Lrow + .Lpair == 0
        ldrd bias, odd_taps, [packed], #8
    .else
        ldr odd_taps, [packed], #4
    .endif
    sxtb16 even_taps, odd_taps
    sxtb16 odd_taps, odd_taps, ror #8
    .set .Lwords, .Lstrip_words - .Lhalf + 1
    .set .Lword, 0
    .rept (.Lwords + 1) / 2
        .set .Lat, .Lrow * .Lrow_bytes + 4 * (.Lpair + .Lword) - .Lstrip_bytes
        .if .Lrow + .Lpair + .Lword == 0
            ldrd x0, x1, [strip], #.Lstrip_bytes
        .elseif .Lword + 1 < .Lwords
            ldrd x0, x1, [strip, #.Lat]
        .else
            ldr x0, [strip, #.Lat]
        .endif
        .irp levels, x0, x1
            .irp pixel, 0, 1, 2, 3, 4, 5
                products \pixel, \levels
            .endr
            .set .Lword, .Lword + 1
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
        .if \column < .Lcolumns
            transpose_four \column
        .endif
    .endr
    adds destination, #.Lrow_bytes
    cmp rows, rows_end
    bne 4b

    adds offset, #4
    str offset, [sp, #{offset}]
    ldrd strip, output, [sp, #{strips}]
    ldr packed, [sp, #{filters}]
    adds x0, output, #4
    str x0, [sp, #{output}]
    add x0, packed, #.Lgroup_bytes
    str x0, [sp, #{filters}]
5:  @ For each row of the output, and each channel of the group.
    .set .Lrow, 0
    .rept {kernel}
        .set .Lpair, 0
        .rept .Lhalf
            taps
            .set .Lpair, .Lpair + 1
        .endr
        .set .Lrow, .Lrow + 1
    .endr
    ldm packed!, {{x0, x1}}
    ldrd even_taps, odd_taps, [sp, #{zero_point}] @ And the end of this group's filters.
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

    ldrd x0, x1, [sp, #{row_gap}] @ And strips_end.
    add output, x0
    sub packed, #.Lgroup_bytes
    .if {stride} == 2
        adds strip, #.Lrow_bytes
    .endif
    cmp strip, x1
    bne 5b

    ldrd x0, x1, [sp, #{output}] @ And output_end.
    cmp x0, x1
    bne 2b
    add sp, #56

purge load_column, store_lane, transpose_four, products, taps, store
