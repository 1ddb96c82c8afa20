@ dense::multiply. r0 is the Dense. A step of four inputs and four channels is 16 products in 16 instructions.

input .req r0
packed .req r1
w0 .req r2
w1 .req r3
w2 .req r4
w3 .req r5
bytes .req r6
widened .req r7
sum0 .req r8
sum1 .req r9
sum2 .req r10
sum3 .req r11
input_end .req r12
places .req lr

@ At the start of a row, and at the end of a group, the registers of the weights and inputs hold these.
head_bytes .req r2
run_bytes .req r3
loop_entry .req r4
scales .req r0
scales_step .req r6
zero_point .req r7
output .req r12
output_end .req lr

@ The frame is the Dense without its weights, and with the loop's entry before `places`, which moves the rest by 4.

.macro products word, low, high
    .if {general}
        sxtb16 w2, \word, ror #8
        smlad \high, widened, w2, \high
    .else
        smlad \high, widened, \word, \high
    .endif
    sxtb16 \word, \word
    smlad \low, widened, \word, \low
.endm

.macro step
    sxtb16 widened, bytes
    .if {general}
        ldm packed!, {{w0, w1}}
    .else
        ldm packed!, {{w0, w1, w2, w3}}
    .endif
    products w0, sum0, sum1
    products w1, sum2, sum3
    sxtb16 widened, bytes, ror #8
    .if {general}
        ldm packed!, {{w0, w1}}
        products w0, sum0, sum1
        products w1, sum2, sum3
    .else
        products w2, sum0, sum1
        products w3, sum2, sum3
    .endif
.endm

.macro finish low, high
    .if {general} == 0
        sub \high, \high, \low
        asr \high, \high, #8
    .endif
    ldm scales!, {{w0, w1, w2, w3}}
    scale {general}, \low, w0, w1, zero_point
    scale {general}, \high, w2, w3, zero_point
    strb \low, [output], #1
    strb \high, [output], #1
.endm

    ldm r0, {{input, head_bytes, run_bytes, r5-r12, lr}}
    sub r1, run_bytes, head_bytes
    lsrs r1, #2
    push {{r5-r12}}
    entry loop_entry, r1, {unrolled}, (5f-4f)/({unrolled}-1), 5f, r5
    push {{input, head_bytes, run_bytes, loop_entry}}
    mov packed, lr
2:  @ For each group of channels.
    ldm packed!, {{sum0, sum1, sum2, sum3}}
    ldm sp, {{input, head_bytes, run_bytes, loop_entry, places}}
3:  @ For each row.
    add input_end, input, run_bytes
    ldr bytes, [input]
    add input, head_bytes
    bx loop_entry

7:  @ The next row is at a Place.
    ldm sp, {{input, head_bytes, run_bytes, loop_entry}}
    ldr bytes, [places], #4
    ldr input, [sp, #{memories} + 4]
    lsrs widened, bytes, #{offset_bits}
    ldr input, [input, widened, lsl #2]
    ubfx bytes, bytes, #0, #{offset_bits}
    add input, bytes
    b 3b

6:  ldr bytes, [input], #4
4:  .rept {unrolled} - 1
        step
        ldr bytes, [input], #4
    .endr
5:  step
    cmp input, input_end
    bne 6b
    ldr bytes, [sp, #{places_end} + 4]
    cmp places, bytes
    bne 7b

    add scales, sp, #{scales} + 4
    ldm scales, {{scales, scales_step, zero_point, output, output_end}}
    add scales_step, scales
    finish sum0, sum1
    finish sum2, sum3
    str scales_step, [sp, #{scales} + 4]
    str output, [sp, #{output} + 4]
    cmp output, output_end
    bne 2b
    add sp, #48

purge products, step, finish
