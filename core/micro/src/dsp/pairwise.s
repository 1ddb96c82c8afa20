@ pairwise::combine. r0 is the Row.

first .req r0
second .req r1
output .req r2
slope .req r3
table .req r4
first_zero_point .req r3
second_zero_point .req r4
fraction .req r5
power .req r6
zero_point .req r7
period .req r8
output_end .req r9
a .req r10
b .req r11
period_end .req r12
loop_entry .req lr

    ldm r0, {{first, second, output, slope, table, fraction, power, zero_point, period, output_end, a, b}}
    push {{a, b}}
    mov a, period
    entry loop_entry, a, {unrolled}, (4f-3f)/{unrolled}, 4f, b
2:  @ For each period.
    add period_end, output, period
    bx loop_entry
3:  .rept {unrolled}
        ldrsb a, [first], #1
        .if {is_product}
            ldrsb b, [second], #1
            sub a, a, first_zero_point
            sub b, b, second_zero_point
            mul a, a, b
        .else
            ldrb b, [second], #1
            ldr b, [table, b, lsl #2]
            mla a, a, slope, b
        .endif
        smmlar a, a, fraction, a
        add a, a, a, asr #31
        smmlsr a, a, power, zero_point
        ssat a, #8, a
        strb a, [output], #1
    .endr
4:  cmp output, period_end
    bne 3b

    ldrd a, b, [sp]
    sub first, first, a
    sub second, second, b
    cmp output, output_end
    bne 2b
    add sp, #8
