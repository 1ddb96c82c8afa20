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

    mov left, r1
    ldm r0, {{columns, rows, rows_end, pixel_step, run_bytes, r12}}
    push {{r12}}
2:  @ For each row of the windows.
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
    b 7f

5:  @ A row of padding.
    ldr even0, [sp]
    sxtb16 even0, even0
    .irp register, even1, even2, odd0, odd1, odd2
        mov \register, even0
    .endr
    mov input, run_bytes
6:  stm columns!, {{even0, even1, even2, odd0, odd1, odd2}}
    subs input, #4
    bne 6b
    b 4b
7:  add sp, #4
