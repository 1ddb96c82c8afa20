// The model's inputs, end to end. Real firmware would compute them from a microphone's samples.

    .section .rodata.clips, "a"
    .global clips, clips_end
clips:
    .incbin "clips.bin"
clips_end:
