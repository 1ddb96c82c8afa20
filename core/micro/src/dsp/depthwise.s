@ depthwise::multiply. r0 is the Pixel.

taps .req r0
taps_end .req r1
w0 .req r2
w1 .req r3
a .req r4
b .req r5
c .req r6
d .req r7
sum0 .req r8
sum1 .req r9
sum2 .req r10
sum3 .req r11
channel .req r12
packed .req lr

@ At the end of a group, these take the place of the weights and inputs.
output .req r2
zero_point .req r3

@ `levels` and `weights` each hold two channels of one tap, then of the next.
.macro products levels, weights, first, second
    sxtb16 a, \levels
    sxtb16 d, \weights
    smlad \first, a, d, \first
    sxtb16 a, \levels, ror #8
    sxtb16 d, \weights, ror #8
    smlad \second, a, d, \second
.endm

.macro finish first, second
    ldm packed!, {{a, b, c, d}}
    scale {general}, \first, a, b, zero_point
    scale {general}, \second, c, d, zero_point
    strb \first, [output], #1
    strb \second, [output], #1
.endm

    ldm r0, {{taps, taps_end, output, zero_point, a, channel, packed}}
    push {{taps, taps_end, output, zero_point, a}}
2:  @ For each group of channels.
    ldm packed!, {{sum0, sum1, sum2, sum3}}
3:  @ For each pair of taps.
    ldm taps!, {{a, b}}
    ldr a, [a, channel]
    ldr b, [b, channel]
    ldm packed!, {{w0, w1}}
    pkhbt c, a, b, lsl #16
    pkhtb b, b, a, asr #16
    products c, w0, sum0, sum1
    products b, w1, sum2, sum3
    cmp taps, taps_end
    bne 3b

    ldm sp, {{taps, taps_end, output, zero_point}}
    add output, channel
    finish sum0, sum1
    finish sum2, sum3
    add channel, #4
    ldr a, [sp, #16]
    cmp channel, a
    bne 2b
    add sp, #20

purge products, finish
