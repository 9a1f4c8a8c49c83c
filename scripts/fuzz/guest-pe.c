// SPDX-License-Identifier: GPL-2.0
/*
 * Fuzz the readers of PE images.  An input is at once a file, an image in memory of
 * which some pages are missing, bare code, and a stack to unwind through those.
 */
// sources: util/guest/image/pe.c util/guest/image/pe-file.c util/guest/image/partial.c
// sources: util/guest/image/function.c util/guest/image/go.c util/guest/image/image.c
// sources: util/guest/image/symtab.c util/guest/image/blob.c util/guest/image/elf.c
// sources: util/guest/core/sample.c util/guest/unwind/unwind.c util/guest/unwind/user.c
// sources: util/guest/unwind/walked.c util/guest/unwind/cursor.c util/guest/unwind/scan.c
// sources: util/guest/unwind/summary.c util/guest/unwind/libdw.c util/guest/unwind/cfi.c
// sources: util/guest/unwind/frame.c util/guest/unwind/why.c util/guest/unwind/go.c
// sources: util/guest/arch/arch.c util/guest/arch/x86.c util/guest/arch/x86-code.c
// sources: util/guest/arch/x86-follow.c util/guest/arch/x86-program.c util/guest/arch/x86-pe.c
// sources: util/guest/arch/x86-bare.c util/guest/arch/arm64.c util/guest/arch/arm64-code.c
// sources: util/dwarf-regs.c util/dwarf-regs-arch/dwarf-regs-x86.c
// sources: util/dwarf-regs-arch/dwarf-regs-arm64.c util/hashmap.c util/utf8.c util/path.c
// sources: util/dso.c util/symbol.c util/srcline.c util/strbuf.c util/mutex.c util/util.c
// sources: ../arch/x86/lib/insn.c ../arch/x86/lib/inat.c ../lib/hweight.c ../lib/ctype.c
// sources: ../lib/rbtree.c ../lib/string.c ../lib/vsprintf.c ../lib/zalloc.c ../lib/find_bit.c
// flags: -DHAVE_LIBDW_SUPPORT -DGUEST_MAX_UNPACKED_SIZE=4194304 -lelf -ldw
// max_len: 24576
// quick_runs: 1500
#include <assert.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <sys/mman.h>
#include <linux/kernel.h>

#include "lib/walk.h"
#include "util/guest/core/arch.h"
#include "util/guest/core/memory.h"
#include "util/guest/image/function.h"
#include "util/guest/image/loader.h"
#include "util/guest/image/partial.h"
#include "util/guest/image/pe.h"
#include "util/symbol_conf.h"

#define SIZE	24576
#define STACK	0x7ff00000
#define NR_IPS	16

static u8 bytes[SIZE];
static struct guest_fact fact;

void dso__free_libdw(void *dso)
{
}

/* The target "unwind" has DWARF's tables. */
void *elf_section_by_name(void *elf, void *ehdr, void *shdr, const char *name, size_t *index)
{
	return NULL;
}

/* Two unused bytes of the DOS header say which pages are missing, and what bare code is. */
static bool read_page(void *arg, u64 offset, void *page)
{
	return !(bytes[0x20] >> offset / GUEST_PAGE_SIZE & 1) &&
	       memcpy(page, bytes + offset, GUEST_PAGE_SIZE);
}

static void account(void *arg, size_t size)
{
}

static const struct guest_fact *find(void *arg, bool user, u64 addr)
{
	return guest_fact__has(&fact, addr) ? &fact : NULL;
}

static void unwind(u64 ip, bool is_64bit)
{
	struct guest_unwinder unwinder = {
		.arch = &guest_arch_x86, .find = find, .knows_all_code = true, .is_foreign = true,
	};

	walk(&unwinder, is_64bit ? PERF_GUEST_MODE_64BIT : 0, ip, STACK, bytes + SIZE);
}

static void use(struct guest_image *image, u64 start, u64 size)
{
	struct guest_function f;

	fact = guest_image__fact(image, -image->pe.base);
	for (u64 addr = start; addr - start < size; addr += size / NR_IPS + 1) {
		if (guest_image__function(image, addr, &f)) {
			for (const char *c = f.name; *c; c++)
				assert(*c >= ' ' && *c <= '~');
		}
		unwind(addr + fact.bias, image->is_64bit);
	}
}

static void read_memory(bool bare)
{
	struct guest_partial memory = { .read = read_page, .account = account };
	struct guest_image *image;
	bool complete, is_64bit = !bytes[0x21];

	guest_partial__init(&memory, SIZE);
	image = bare ? guest_image__new_bare(&memory, is_64bit ? EM_X86_64 : EM_386, is_64bit) :
		       guest_image__new_loaded_pe(&memory, &complete);
	if (image)
		use(image, bare ? 0x200 : image->start, bare ? 0x400 : image->end - image->start);
	guest_image__delete(image);
	guest_partial__exit(&memory);
}

static void read_file(const u8 *data, size_t size)
{
	struct guest_image *image = guest_image__alloc("file");
	static u8 copy[SIZE];

	image->file.fd = memfd_create("file", 0);
	assert(write(image->file.fd, data, size) == (ssize_t)size);
	if (!guest_pe__to_elf(image) && !guest_image__read_elf(image) &&
	    !guest_image__sort_sections(image)) {
		guest_pe__finish_symbols(image);
		guest_pe__relocate(image, 0x1000, copy, sizeof(copy));
		if (!guest_image__create_dso(image, "", "file"))
			use(image, image->start, image->end - image->start);
	}
	guest_image__delete(image);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	symbol_conf.demangle = false;
	memset(bytes, 0, sizeof(bytes));
	memcpy(bytes, data, min(size, sizeof(bytes)));
	read_memory(/*bare=*/false);
	read_memory(/*bare=*/true);
	read_file(data, size);
	return 0;
}
