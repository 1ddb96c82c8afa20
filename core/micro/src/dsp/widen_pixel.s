@ Source::widen. r0 is the Source, r1 the offset of the window in each row, r2 the pixel's first word of the
@ columns, and r3 the bytes from an even word to its odd one.

at .req r0
left .req r1
column .req r2
half_step .req r3
row .req r4
word .req r5
temporary .req r6
rows .req r7
rows_end .req r8
inside_end .req r9
end .req r10
padding .req r11
row_bytes .req r12
source .req lr

.macro put
    sxtb16 temporary, word, ror #8
    sxtb16 word, word
    str temporary, [column, half_step]
    str word, [column]
    add column, column, half_step, lsl #1
    adds at, #4
.endm

    mov source, r0
    ldm source, {{r0, rows, rows_end, inside_end, end, padding, row_bytes}}
    ldr temporary, [source, #{runs}]
    push {{temporary}}
2:  @ For each run. The words that start below inside_end lie within both it and the row.
    add end, left
    subs inside_end, row_bytes, #3
    it lo
    movlo inside_end, #0
    cmp inside_end, end
    it hi
    movhi inside_end, end
3:  @ For each row of the window.
    ldm rows!, {{row}}
    mov at, left
    cbz row, 8f
4:  cmp at, inside_end
    bhs 9f
5:  ldr word, [row, at]
    put
    cmp at, inside_end
    blo 5b
    cmp at, end
    bne 9f
6:  cmp rows, rows_end
    bne 3b

    ldr temporary, [sp]
    subs temporary, #1
    beq 20f
    str temporary, [sp]
    ldm source, {{r0, rows, rows_end, inside_end, end}}
    ldr temporary, [source, #{run_step}]
    add left, temporary
    b 2b

8:  @ A row of padding.
    sxtb16 word, padding
7:  str word, [column, half_step]
    str word, [column]
    add column, column, half_step, lsl #1
    adds at, #4
    cmp at, end
    bne 7b
    b 6b

9:  @ A word that is partly or wholly padding.
    mov word, padding
    cmp row_bytes, #4
    blo 13f
    cmp at, row_bytes
    bhs 12f
    @ It runs past the row's end, so it is the row's last word, shifted.
    sub temporary, row_bytes, #4
    ldr word, [row, temporary]
    subs temporary, at, temporary
    eor word, word, padding
    lsls temporary, #3
    lsrs word, temporary
    eor word, word, padding
14: put
    cmp at, end
    bne 4b
    b 6b
12: cmn at, #3
    blo 14b
    @ It starts just before the row.
    ldr word, [row]
    negs temporary, at
    eor word, word, padding
    lsls temporary, #3
    lsls word, temporary
    eor word, word, padding
    b 14b
13: @ The row is shorter than a word.
    .irp byte, 0, 1, 2, 3
        adds temporary, at, #\byte
        cmp temporary, row_bytes
        itt lo
        ldrblo temporary, [row, temporary]
        bfilo word, temporary, #8 * \byte, #8
    .endr
    b 14b
20: add sp, #4

purge put
