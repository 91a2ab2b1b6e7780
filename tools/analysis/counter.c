// A qemu plugin that logs how often a program of one thread has executed each block of code.
// Debian does not ship qemu-plugin.h, so this declares the few functions that it calls.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct Block;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, struct Block*));
void qemu_plugin_register_vcpu_tb_exec_cb(struct Block*, void (*)(unsigned, void*), int flags,
                                          void* context);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void*), void* context);
uint64_t qemu_plugin_tb_vaddr(const struct Block*);
size_t qemu_plugin_tb_n_insns(const struct Block*);
void qemu_plugin_outs(const char* text);

int qemu_plugin_version = PLUGIN_VERSION;

static struct Tally {
  uint64_t address, instructions, runs;
  struct Tally* next;
}* tallies;

static void Count(unsigned cpu, void* tally) { ++((struct Tally*)tally)->runs; }

static void Watch(uint64_t id, struct Block* block) {
  struct Tally* tally = malloc(sizeof *tally);
  *tally = (struct Tally){qemu_plugin_tb_vaddr(block), qemu_plugin_tb_n_insns(block), 0, tallies};
  qemu_plugin_register_vcpu_tb_exec_cb(block, Count, 0, tallies = tally);
}

static void Report(uint64_t id, void* context) {
  for (const struct Tally* each = tallies; each; each = each->next) {
    char line[64];
    snprintf(line, sizeof line, "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", each->address,
             each->instructions, each->runs);
    qemu_plugin_outs(line);
  }
}

int qemu_plugin_install(uint64_t id, const void* info, int argc, char** argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, Watch);
  qemu_plugin_register_atexit_cb(id, Report, NULL);
  return 0;
}
