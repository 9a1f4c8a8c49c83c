/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_PROGRAM_H
#define __PERF_GUEST_PROGRAM_H

#include <stdbool.h>
#include <stddef.h>
#include <linux/types.h>

struct guest_evidence;
struct guest_file;
struct guest_image;
struct guest_mapping;
struct guest_object;
struct guest_vm;

#define GUEST_PROGRAM_PAGE	4096ULL

/* A program or a library, and where a process may have it. */
struct guest_place {
	struct guest_image	*image;
	u64			bias;
	/* About log2 of the odds that it is there. */
	int			odds;
	/* The option that suggested it. */
	struct guest_file	*file;
	struct guest_mapping	*mapping;
};

/**
 * struct guest_search - the search for the file that has the code at an address
 * @vm:       the VM, for the options that apply to it
 * @evidence: the clues of some samples of the process
 * @addr:     the address
 * @is_ip:    @addr is an IP; otherwise, the last byte of a call
 * @credit:   is charged for each place tried.  Without any, files whose address
 *            is unknown are passed over.
 * @best:     the likeliest place
 * @second:   the likeliest that has other code at @addr
 */
struct guest_search {
	struct guest_vm			*vm;
	const struct guest_evidence	*evidence;
	u64				addr;
	bool				is_ip;
	s64				*credit;
	struct guest_place		best, second;
};

enum guest_verdict {
	GUEST_VERDICT_NONE,		/* No file fits */
	GUEST_VERDICT_WEAK,		/* One may fit by chance */
	GUEST_VERDICT_AMBIGUOUS,
	GUEST_VERDICT_LIKELY,
	GUEST_VERDICT_SURE,
};

enum guest_verdict guest_search__run(struct guest_search *search);

/* Where the first byte of the file is, as in --guest-exe=FILE@ADDR. */
u64 guest_place__address(const struct guest_place *place);

/* Note that the option behind @place has been of use. */
void guest_place__use(const struct guest_place *place);

/* Do the clues of one sample, IP first, show that @object is no longer there? */
bool guest_program__refuted(const struct guest_object *object, const u64 *addrs, size_t nr);

/* Neither in the first page nor beyond the largest user address space. */
static inline bool guest_program__may_be_code(u64 addr)
{
	return addr >= GUEST_PROGRAM_PAGE && addr < 1ULL << 56;
}

/* Like guest_image__new(), for a file that runs in user mode. */
struct guest_image *guest_program__new(const char *path, const char **why);

bool guest_programs__given(void);

/* Say which of the files have named nothing, and what would help. */
void guest_programs__warn_unused(void);

#endif /* __PERF_GUEST_PROGRAM_H */
