@ Macros that the routines share.

.macro purge names:vararg
    .irp name, \names
        .purgem \name
    .endr
.endm

@ Where to enter a loop of `unrolled` equal steps, so that its first pass makes `steps` modulo that many (Duff's
@ device). It overwrites `steps`.
.macro entry address, steps, unrolled, step_bytes, last_step_end, temporary
    and \steps, \steps, #\unrolled - 1
    mov.w \temporary, #\step_bytes
    .p2align 2 @ ADR counts on a section that is aligned to 4.
    adr.w \address, \last_step_end + 1
    mls \address, \steps, \temporary, \address
.endm

@ Turns a sum into a level, by a Scale of scale.rs.
.macro scale general, sum, fraction, power, zero_point
    .if \general
        scale_general \sum, \fraction, \power, \zero_point
    .else
        smmlar \sum, \sum, \fraction, \sum
        smmlsr \sum, \sum, \power, \zero_point
    .endif
    ssat \sum, #8, \sum
.endm

.macro scale_general sum, fraction, power, zero_point
    cmp \power, #0
    it ge
    lslge \sum, \sum, \power
    smmlar \sum, \sum, \fraction, \sum
    itte lt
    addlt \sum, \sum, \sum, asr #31
    smmlsrlt \sum, \sum, \power, \zero_point
    addge \sum, \sum, \zero_point
.endm
