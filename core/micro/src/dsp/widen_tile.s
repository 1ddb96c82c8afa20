@ Source::widen_tile. r0 is the Source, and r1 the offset of the first window in each row.

columns .req r0
even0 .req r1
even1 .req r2
even2 .req r3
odd0 .req r4
odd1 .req r5
odd2 .req r6
input .req r7
rows .req r8
rows_end .req r9
pixel_step .req r10
run_bytes .req r11
end .req r12
left .req lr

@ Between runs, and in rows of padding, these take the place of the widened words.
source .req r1
last_left .req r2

    mov left, r1
    mov source, r0
    ldrd last_left, end, [source, #{runs}]
    subs last_left, #1
    mla last_left, last_left, end, left
    push {{source, last_left}}
    ldm source, {{columns, rows, rows_end, pixel_step, run_bytes}}
2:  @ For each run, and each row of the windows.
    ldr input, [rows], #4
    cbz input, 5f
    add input, left
    add end, input, run_bytes
3:  ldr odd2, [input, pixel_step, lsl #1]
    ldr odd1, [input, pixel_step]
    ldr odd0, [input], #4
    .irp pixel, 0, 1, 2
        sxtb16 even\pixel, odd\pixel
        sxtb16 odd\pixel, odd\pixel, ror #8
    .endr
    stm columns!, {{even0, even1, even2, odd0, odd1, odd2}}
    cmp input, end
    bne 3b
4:  cmp rows, rows_end
    bne 2b

    ldrd source, last_left, [sp]
    cmp left, last_left
    beq 7f
    ldr rows, [source, #{rows}]
    ldr end, [source, #{runs} + 4]
    add left, end
    b 2b

5:  @ A row of padding.
    ldr source, [sp]
    ldr even0, [source, #{padding}]
    sxtb16 even0, even0
    .irp register, even1, even2, odd0, odd1, odd2
        mov \register, even0
    .endr
    mov input, run_bytes
6:  stm columns!, {{even0, even1, even2, odd0, odd1, odd2}}
    subs input, #4
    bne 6b
    b 4b
7:  add sp, #8
