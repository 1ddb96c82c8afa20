@ add::add. r0 is the Run.

linear .req r0
other .req r1
output .req r2
len .req r3
zero_point .req r4
table .req r5
sum .req r6
level .req r7
slope .req r8
fraction .req r9
power .req r10
output_end .req r11

    ldm r0, {{linear, other, output, len, zero_point, table}}
    ldm table!, {{level, slope, fraction, power}}
    add output_end, output, len
    entry sum, len, {unrolled}, (3f-2f)/{unrolled}, 3f, level
    bx sum
2:  .rept {unrolled}
        ldrb sum, [other], #1
        ldrsb level, [linear], #1
        ldr sum, [table, sum, lsl #2]
        mla sum, level, slope, sum
        smmlar sum, sum, fraction, sum
        add sum, sum, sum, asr #31
        smmlsr sum, sum, power, zero_point
        ssat sum, #8, sum
        strb sum, [output], #1
    .endr
3:  cmp output, output_end
    bne 2b
