@ gemm::multiply. r0 is the Gemm, and r1 the output. A step of four inputs, three pixels and two channels is 24
@ products in 17 instructions.

columns .req r0
packed .req r1
columns_end .req lr
x0 .req r3
x1 .req r4
x2 .req r5
w0 .req r6
w1 .req r7
low0 .req r2
low1 .req r8
low2 .req r9
high0 .req r10
high1 .req r11
high2 .req r12

.macro product pixel, sum, inputs, weights, start
    .if \pixel < {pixels}
        .ifb \start
            smlad \sum, \inputs, \weights, \sum
        .else
            smlad \sum, \inputs, \weights, \start
        .endif
    .endif
.endm

@ The first pixel comes last, since its low sum holds the bias that all start from.
.macro products sums, weights, start, first, second, third
    product 2, \sums\()2, \third, \weights, \start
    product 1, \sums\()1, \second, \weights, \start
    product 0, \sums\()0, \first, \weights, \start
.endm

.macro half_step word, start, first, second, third
    .if {general}
        ldm packed!, {{w1}}
        sxtb16 w0, w1, ror #8
        products high, w0, \start, \first, \second, \third
        sxtb16 w1, w1
        products low, w1, \start, \first, \second, \third
    .else
        products high, \word, \start, \first, \second, \third
        sxtb16 \word, \word
        products low, \word, \start, \first, \second, \third
    .endif
.endm

.macro step start
    .if {pixels} == 3
        ldm columns!, {{x0, x1, x2}}
        half_step w0, \start, x0, x1, x2
        ldm columns!, {{x0, x1, x2}}
        half_step w1, , x0, x1, x2
    .elseif {pixels} == 2
        ldm columns!, {{x0, x1, x2, low2}}
        half_step w0, \start, x0, x1
        half_step w1, , x2, low2
    .else
        ldm columns!, {{x0, x1}}
        half_step w0, \start, x0
        half_step w1, , x1
    .endif
.endm

.macro finish pixel
    .if \pixel < {pixels}
        .if {general}
            add high\pixel, high\pixel, high_bias
        .else
            sub high\pixel, high\pixel, low\pixel
            add high\pixel, high_bias, high\pixel, asr #8
        .endif
        scale {general}, low\pixel, low_fraction, low_power, zero_point
        scale {general}, high\pixel, high_fraction, high_power, zero_point
    .endif
.endm

.macro store sums
    .if {pixels} > 2
        strb \sums\()2, [output, output_stride, lsl #1]
    .endif
    .if {pixels} > 1
        strb \sums\()1, [output, output_stride]
    .endif
    strb \sums\()0, [output], #1
.endm

@ Between pairs, the registers of the inputs and weights hold these.
high_bias .req r3
low_fraction .req r4
low_power .req r5
high_fraction .req r6
high_power .req r7
zero_point .req r0
output .req r3
output_stride .req r4
pairs_end .req r5
@ And before the first, these.
first_zero_point .req r6
steps .req r7
loop_entry .req r8

    mov output, r1
    ldm r0, {{columns, packed, output_stride, pairs_end, first_zero_point, steps}}
    movs r2, #8 * {pixels}
    mla columns_end, steps, r2, columns
    subs steps, #1
    entry loop_entry, steps, {unrolled}, (5f-4f)/{unrolled}, 5f, r2
    push {{columns, output, output_stride, pairs_end, first_zero_point, loop_entry}}
3:  @ For each pair of channels.
    .if {general}
        ldm packed!, {{low0}}
    .else
        ldm packed!, {{low0, w0, w1}}
    .endif
    step low0
    ldr pc, [sp, #20]
4:  .rept {unrolled}
        .if {general} == 0
            ldm packed!, {{w0, w1}}
        .endif
        step
    .endr
5:  cmp columns, columns_end
    bne 4b

    ldm packed!, {{high_bias, low_fraction, low_power, high_fraction, high_power}}
    ldr zero_point, [sp, #16]
    finish 0
    finish 1
    finish 2
    ldm sp, {{columns, output, output_stride, pairs_end}}
    store low
    store high
    str output, [sp, #4]
    cmp packed, pairs_end
    bne 3b
    add sp, #24

purge product, products, half_step, step, finish, store
