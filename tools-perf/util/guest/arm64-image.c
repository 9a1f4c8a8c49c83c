// SPDX-License-Identifier: GPL-2.0
/*
 * An arm64 Image is the kernel's memory with nothing around it.  Give it the
 * headers of a stripped vmlinux that is linked at 0.
 */
#include <errno.h>
#include <gelf.h>
#include <string.h>
#include <unistd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <linux/kernel.h>
#include <linux/sizes.h>
#include "image.h"
#include "loader.h"
#include "unpack.h"

/* Where the code begins, unless kallsyms has _text and so says otherwise. */
#ifndef ARM64_TEXT_OFFSET
#define ARM64_TEXT_OFFSET	SZ_64K
#endif

#define BUILD_ID_HEADER		"\4\0\0\0\24\0\0\0\3\0\0\0GNU"
#define BUILD_ID_NOTE_SIZE	(sizeof(BUILD_ID_HEADER) + 20)

static const char names[] = "\0.text\0.rodata\0.init.text\0.notes\0.shstrtab";

enum { STEXT, ETEXT, SINITTEXT, EINITTEXT, NR_MARKS };

/* Where the code is, from the only thing in an Image that tells. */
static const char *find_marks(const u8 *data, size_t size, u64 *at)
{
	static const char * const marks[] = { "_stext", "_etext", "_sinittext", "_einittext" };
	struct guest_section sections[] = {
		{ ".text", .addr = ARM64_TEXT_OFFSET, .size = size - ARM64_TEXT_OFFSET },
		{ ".rodata", .size = size },
	};
	struct guest_image image = { .is_64bit = true, .sections = sections, .nr_sections = 2 };
	const char *why = NULL;
	u64 start = 0;

	sections[0].data = data + ARM64_TEXT_OFFSET;
	sections[1].data = data;
	if (guest_image__read_kallsyms(&image))
		return "it is truncated, or was built without CONFIG_KALLSYMS; give its vmlinux";

	guest_image__symbol_addr(&image, "_text", &start);
	for (int i = 0; i < NR_MARKS && !why; i++) {
		bool found = guest_image__symbol_addr(&image, marks[i], &at[i]);

		at[i] -= start;
		if (!found || at[i] > size || (i && at[i] <= at[i - 1]))
			why = "it is truncated or corrupt";
	}
	guest_symtab__exit(&image.symtab);
	return why;
}

static bool add_section(Elf *elf, const char *name, GElf_Shdr shdr, const void *bytes)
{
	Elf_Scn *scn = elf_newscn(elf);
	Elf_Data *data = elf_newdata(scn);

	if (!data)
		return false;

	data->d_buf = (void *)bytes;
	data->d_size = shdr.sh_size;
	data->d_align = 4;
	shdr.sh_name = (char *)memmem(names, sizeof(names), name, strlen(name) + 1) - names;
	return gelf_update_shdr(scn, &shdr);
}

static bool add_memory(Elf *elf, const char *name, const u8 *data, const u64 *at, u64 flags)
{
	GElf_Shdr shdr = {
		.sh_type = SHT_PROGBITS,
		.sh_flags = SHF_ALLOC | flags,
		.sh_addr = at[0],
		.sh_size = at[1] - at[0],
	};

	return add_section(elf, name, shdr, data + at[0]);
}

/* The kernel's own build-id comes after those of its vDSOs. */
static bool add_build_id(Elf *elf, const u8 *data, const u64 *at)
{
	GElf_Shdr shdr = { .sh_type = SHT_NOTE, .sh_size = BUILD_ID_NOTE_SIZE };

	for (u64 end = round_down(at[SINITTEXT], 4); end >= at[ETEXT] + shdr.sh_size; end -= 4) {
		if (!memcmp(data + end - shdr.sh_size, BUILD_ID_HEADER, sizeof(BUILD_ID_HEADER)))
			return add_section(elf, ".notes", shdr, data + end - shdr.sh_size);
	}
	return true;
}

static const char *write_elf(int fd, const u8 *data, const u64 *at)
{
	GElf_Shdr strtab = { .sh_type = SHT_STRTAB, .sh_size = sizeof(names) };
	GElf_Ehdr ehdr = {
		.e_ident[EI_DATA] = ELFDATA2LSB,
		.e_type = ET_EXEC,
		.e_machine = EM_AARCH64,
		.e_version = EV_CURRENT,
		.e_shstrndx = 1,
	};
	bool done;
	Elf *elf;

	elf_version(EV_CURRENT);
	elf = elf_begin(fd, ELF_C_WRITE, NULL);
	done = gelf_newehdr(elf, ELFCLASS64) && gelf_update_ehdr(elf, &ehdr) &&
	       add_section(elf, ".shstrtab", strtab, names) &&
	       add_memory(elf, ".text", data, &at[STEXT], SHF_EXECINSTR) &&
	       add_memory(elf, ".rodata", data, &at[ETEXT], 0) &&
	       add_memory(elf, ".init.text", data, &at[SINITTEXT], SHF_EXECINSTR) &&
	       add_build_id(elf, data, at) && elf_update(elf, ELF_C_WRITE) > 0;
	elf_end(elf);
	return done ? NULL : elf_errmsg(-1);
}

const char *arm64_image__to_elf(int *fd)
{
	u64 at[NR_MARKS] = {};
	const char *why;
	struct stat st;
	void *data;

	if (fstat(*fd, &st))
		return strerror(errno);
	if (st.st_size <= ARM64_TEXT_OFFSET)
		return "it is truncated";
	if ((u64)st.st_size > GUEST_MAX_UNPACKED_SIZE)
		return "it is larger than the limit of 1 GiB for an Image";

	data = mmap(NULL, st.st_size, PROT_READ, MAP_PRIVATE, *fd, 0);
	if (data == MAP_FAILED)
		return strerror(errno);

	why = find_marks(data, st.st_size, at);
	if (!why) {
		close(*fd);
		*fd = memfd_create("perf-guest-image", MFD_CLOEXEC);
		why = *fd < 0 ? strerror(errno) : write_elf(*fd, data, at);
	}
	munmap(data, st.st_size);
	return why;
}
