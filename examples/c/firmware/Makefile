# Builds and runs the firmware twice: from flash alone, which links only if it can reach no panic, and with the planner.

ROOT = ../../..
PLAN = $(ROOT)/examples/firmware/plan
OUT = $(ROOT)/target/c-firmware
LIBRARY = $(ROOT)/target/thumbv7em-none-eabihf/firmware/libanabranch_ffi.a

CC = arm-none-eabi-gcc
CFLAGS = -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -std=c11 -Os -ffreestanding -Wall -Wextra -Werror \
	-I$(ROOT)/ffi/include -I$(PLAN)
LDFLAGS = -nostdlib -Tlink.ld -Wl,--gc-sections,-z,noexecstack
EMULATE = qemu-system-arm -machine mps2-an386 -display none -semihosting -kernel

run: $(OUT)/replay.elf $(OUT)/planner.elf
	$(EMULATE) $(OUT)/replay.elf
	$(EMULATE) $(OUT)/planner.elf

$(OUT)/planner.elf: CFLAGS += -DPLAN_ON_CHIP
$(OUT)/%.elf: main.c board.c plan.S library
	mkdir -p $(OUT)
	$(CC) $(CFLAGS) $(LDFLAGS) main.c board.c plan.S $(LIBRARY) -o $@

library:
	cargo rustc --locked -p anabranch-ffi --no-default-features --crate-type staticlib --profile firmware \
		--target thumbv7em-none-eabihf --target-dir $(ROOT)/target

.PHONY: run library
