# Builds and runs the firmware from flash alone, which links only if it can reach no panic, and with the planner. It
# does both again for the plan in overlapped/, which has steps in flight and two memory regions.

ROOT = ../../..
PLAN = $(ROOT)/examples/firmware/plan
OUT = $(ROOT)/target/c-firmware
LIBRARY = $(ROOT)/target/thumbv7em-none-eabihf/firmware/libanabranch_ffi.a

CC = arm-none-eabi-gcc
CFLAGS = -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -std=c11 -Os -ffreestanding -Wall -Wextra -Werror \
	-I$(ROOT)/ffi/include -I$(PLAN)
LDFLAGS = -nostdlib -Tlink.ld -Wl,--gc-sections,-z,noexecstack
EMULATE = qemu-system-arm -machine mps2-an386 -display none -semihosting -kernel

run: $(patsubst %,$(OUT)/%.elf,replay planner overlapped-replay overlapped-planner)
	for program in $^; do $(EMULATE) $$program || exit; done

$(OUT)/planner.elf $(OUT)/overlapped-planner.elf: CFLAGS += -DPLAN_ON_CHIP
$(OUT)/overlapped-replay.elf $(OUT)/overlapped-planner.elf: PLAN = overlapped
$(OUT)/%.elf: main.c board.c plan.S library
	mkdir -p $(OUT)
	$(CC) $(CFLAGS) $(LDFLAGS) main.c board.c plan.S $(LIBRARY) -o $@

library:
	cargo rustc --locked -p anabranch-ffi --no-default-features --crate-type staticlib --profile firmware \
		--target thumbv7em-none-eabihf --target-dir $(ROOT)/target

.PHONY: run library
