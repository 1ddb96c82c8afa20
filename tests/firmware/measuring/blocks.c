// A QEMU plugin that counts the blocks of the first call of the function at `start=ADDRESS`. The file `blocks` gets a
// line for each block: its first and last instructions, how often it ran, and how often a taken branch led to it.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Debian does not ship qemu-plugin.h.
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*on_translation)(uint64_t id, void *tb));
void qemu_plugin_register_vcpu_insn_exec_cb(void *instruction, void (*on_run)(unsigned, void *), int flags, void *);
uint64_t qemu_plugin_tb_vaddr(const void *tb);
size_t qemu_plugin_tb_n_insns(const void *tb);
void *qemu_plugin_tb_get_insn(const void *tb, size_t index);
uint64_t qemu_plugin_insn_vaddr(const void *instruction);
size_t qemu_plugin_insn_size(const void *instruction);

int qemu_plugin_version = INTERFACE;

struct block {
    unsigned long long start, last, end, runs, branches;
    struct block *next;
};

static struct block *blocks;
static enum { BEFORE, INSIDE, AFTER } phase;
static unsigned long long function_start, return_address;
static const struct block *previous;

static void write_counts(void) {
    FILE *file = fopen("blocks", "w");
    if (!file) abort();
    for (struct block *block = blocks; block; block = block->next) {
        if (block->runs) fprintf(file, "%llu %llu %llu %llu\n", block->start, block->last, block->runs, block->branches);
    }
    fclose(file);
}

static void on_run(unsigned cpu, void *data) {
    (void)cpu;
    struct block *block = data;
    if (phase == BEFORE && block->start == function_start) {
        phase = INSIDE;
        return_address = previous->end;
    } else if (phase == INSIDE && block->start == return_address) {
        phase = AFTER;
        write_counts();
    }
    if (phase == INSIDE) {
        block->runs++;
        // At the end of a page, QEMU takes a block's last instruction to be 2 bytes longer than it is.
        block->branches += block->start <= previous->last || block->start > previous->end;
    }
    previous = block;
}

static void on_translation(uint64_t id, void *tb) {
    (void)id;
    void *last = qemu_plugin_tb_get_insn(tb, qemu_plugin_tb_n_insns(tb) - 1);
    struct block *block = malloc(sizeof *block);
    if (!block) abort();
    *block = (struct block){.start = qemu_plugin_tb_vaddr(tb), .last = qemu_plugin_insn_vaddr(last), .next = blocks};
    block->end = block->last + qemu_plugin_insn_size(last);
    blocks = block;
    // A callback on the block itself would also run when QEMU leaves it at once, to refill its instruction budget.
    qemu_plugin_register_vcpu_insn_exec_cb(qemu_plugin_tb_get_insn(tb, 0), on_run, 0, block);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    (void)info;
    remove("blocks");
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return argc != 1 || sscanf(argv[0], "start=%llu", &function_start) != 1;
}
