// Puts the .plan file in flash. It needs no alignment.

    .section .rodata.plan_file, "a"
    .global plan_file, plan_file_end
plan_file:
    .incbin "pipeline.plan"
plan_file_end:
