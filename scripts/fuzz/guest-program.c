// SPDX-License-Identifier: GPL-2.0
/*
 * Fuzz the readers of a guest's processes.  An input is at once a program of which
 * some pages are missing, a stack to unwind through that, a JIT's map, and a RAM with
 * tasks, mappings and files in it.
 */
// sources: util/guest/image/partial.c util/guest/image/partial-elf.c util/guest/image/function.c
// sources: util/guest/image/go.c util/guest/image/jit.c util/guest/image/image.c
// sources: util/guest/image/symtab.c util/guest/image/blob.c util/guest/image/elf.c
// sources: util/guest/image/decompress.c util/guest/core/memory.c util/guest/core/sample.c
// sources: util/guest/linux/tasks.c util/guest/linux/mm.c util/guest/linux/files.c
// sources: util/guest/linux/page-cache.c util/guest/unwind/unwind.c util/guest/unwind/user.c
// sources: util/guest/unwind/walked.c util/guest/unwind/cursor.c util/guest/unwind/scan.c
// sources: util/guest/unwind/summary.c util/guest/unwind/libdw.c util/guest/unwind/cfi.c
// sources: util/guest/unwind/frame.c util/guest/unwind/why.c util/guest/unwind/go.c
// sources: util/guest/arch/arch.c util/guest/arch/x86.c util/guest/arch/x86-code.c
// sources: util/guest/arch/x86-follow.c util/guest/arch/x86-program.c util/guest/arch/arm64.c
// sources: util/guest/arch/arm64-code.c util/dwarf-regs.c util/dwarf-regs-arch/dwarf-regs-x86.c
// sources: util/dwarf-regs-arch/dwarf-regs-arm64.c util/hashmap.c util/utf8.c util/path.c
// sources: util/dso.c util/symbol.c util/srcline.c util/strbuf.c util/mutex.c util/util.c
// sources: ../arch/x86/lib/insn.c ../arch/x86/lib/inat.c ../lib/hweight.c ../lib/ctype.c
// sources: ../lib/rbtree.c ../lib/string.c ../lib/vsprintf.c ../lib/zalloc.c ../lib/find_bit.c
// sources: util/guest/image/pe.c util/guest/arch/x86-pe.c
// flags: -DHAVE_LIBDW_SUPPORT -DHAVE_LZMA_SUPPORT -lelf -ldw -llzma
// max_len: 20480
// quick_runs: 1000
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <linux/kernel.h>

#include "lib/walk.h"
#include "util/guest/core/arch.h"
#include "util/guest/image/function.h"
#include "util/guest/image/jit.h"
#include "util/guest/image/partial.h"
#include "util/guest/linux/process.h"

#define SIZE	20480
#define STACK	0x7ff000000000ULL
#define NR_IPS	24

static u8 bytes[SIZE];
static struct guest_fact fact;

void dso__free_libdw(void *dso)
{
}

static void assert_printable(const char *text)
{
	for (; *text; text++)
		assert(*text >= ' ' && *text <= '~');
}

/* The padding of the ELF header says which pages are missing. */
static bool read_page(void *arg, u64 offset, void *page)
{
	return !(bytes[15] >> offset / GUEST_PAGE_SIZE & 1) &&
	       memcpy(page, bytes + offset, GUEST_PAGE_SIZE);
}

static bool read_ram(void *arg, u64 gpa, void *buf, size_t size)
{
	return gpa < SIZE && size <= SIZE - gpa && memcpy(buf, bytes + gpa, size);
}

static bool read_mapped(void *arg, const struct guest_image *image, u64 addr, void *buf,
			size_t size, u64 *bias)
{
	return read_ram(arg, addr, buf, size);
}

static void account(void *arg, size_t size)
{
}

static const struct guest_fact *find(void *arg, bool user, u64 addr)
{
	return guest_fact__has(&fact, addr) ? &fact : NULL;
}

static void unwind(const struct guest_arch *arch, u64 ip)
{
	struct guest_unwinder unwinder = { .arch = arch, .find = find, .knows_all_code = true };

	walk(&unwinder, PERF_GUEST_MODE_USER | PERF_GUEST_MODE_64BIT, ip, STACK, bytes + SIZE);
}

static void read_program(void)
{
	struct guest_partial file = {
		.read = read_page, .read_mapped = read_mapped, .account = account,
	};
	struct guest_image *image;
	struct guest_function f;
	bool complete;

	guest_partial__init(&file, SIZE);
	image = guest_image__new_partial(&file, bytes[14] ? GUEST_VDSO_NAME : "/name", &complete);
	for (int i = 0; image && i < NR_IPS; i++) {
		u64 ip = image->start + (image->end - image->start) / NR_IPS * i;

		if (guest_image__function(image, ip, &f))
			assert_printable(f.name);

		fact = guest_image__fact(image, 0);
		if (guest_arch__find(image->e_machine))
			unwind(guest_arch__find(image->e_machine), ip);
	}
	guest_partial__retry(&file);
	guest_image__delete(image);
	guest_partial__exit(&file);
}

static void read_jit(void)
{
	static struct guest_jit jit;
	const struct guest_jit_function *f;

	guest_jit__add(&jit, (const char *)bytes, 100, 1);
	guest_jit__add(&jit, (const char *)bytes + 100, SIZE - 100, 2);
	f = guest_jit__find(&jit, 0x10);
	if (f)
		assert_printable(f->name);
	guest_jit__reset(&jit, /*gap=*/false, 3);
	assert(!jit.size);
}

/* Any word is an address. */
static bool translate(const struct guest_memory *mem, u64 addr, struct guest_page *page)
{
	page->gpa = addr % SZ_16K;
	return true;
}

static void read_linux(void)
{
	struct guest_arch arch = guest_arch_x86;
	struct guest_linux kernel = {
		.mem = { .read = read_ram, .reread = read_ram, .arch = &arch },
		.mem.cpu.mode = PERF_GUEST_MODE_PAGING,
		.vars = { 8, 16, 0, 24, 32, 40, 48, 56, 64, 72 },
	};
	static u64 slots[GUEST_LINUX_MAX_VCPU_ID + 1];
	const struct guest_linux_task task = { .address = 256, .mm = 512 };
	const struct guest_cpu_id cpus[] = { { 0, 0 }, { 1, 1 } };
	struct guest_linux_task_format format;
	struct guest_linux_mapping mapping = {};
	struct perf_guest_tasks tasks = {};
	u8 page[GUEST_PAGE_SIZE];

	arch.translate = translate;
	for (int i = 0; i < NR_LINUX_MEMBERS; i++)
		kernel.members[i] = bytes[SZ_16K + i] == 255 ? GUEST_LINUX_NO_MEMBER :
							       bytes[SZ_16K + i] % 32 * sizeof(u64);

	guest_linux__find_tasks(&kernel, cpus, ARRAY_SIZE(cpus), &tasks, slots, &format);
	guest_linux__find_pages(&kernel);
	guest_linux_task__own_pid(&kernel, &task);
	guest_linux__find_mapping(&kernel, &task, 0x1000, &mapping);
	free(guest_linux_file__path(&kernel, &mapping.file));
	guest_linux_file__read(&kernel, &mapping.file, 0x41000, page);
	guest_linux__find_file(&kernel, &task, "t", "p", &mapping.file);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	memset(bytes, 0, sizeof(bytes));
	memcpy(bytes, data, min(size, sizeof(bytes)));
	read_program();
	read_jit();
	read_linux();
	return 0;
}
