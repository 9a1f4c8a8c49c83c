/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A guest with random page tables, stacks and registers.  It never writes to its
 * memory, so the test knows what any address holds no matter when it is read.
 */
#ifndef SELFTEST_KVM_RANDOM_GUEST_H
#define SELFTEST_KVM_RANDOM_GUEST_H

#include <linux/sizes.h>

#include "kvm_util.h"

/*
 * The test puts a copy of the image at each RANDOM_GUEST_GPA(copy, 0), and may
 * move it to RANDOM_GUEST_GPA(copy, 1) or take it away.  Without the first copy
 * the guest crashes.  The test also provides a page that is not RAM.
 */
#define RANDOM_GUEST_SIZE		SZ_256K
#define RANDOM_GUEST_COPIES		4
#define RANDOM_GUEST_GPA(copy, moved)	(((copy) * 2 + (moved)) * 2 * RANDOM_GUEST_SIZE)
#define RANDOM_GUEST_DEVICE_GPA		RANDOM_GUEST_GPA(RANDOM_GUEST_COPIES, 0)

/* The root table and the code have a memslot to themselves. */
#define RANDOM_GUEST_SLOT		RANDOM_GUEST_COPIES

struct random_guest {
	struct kvm_vm *vm;
	/* 0 without paging, 2 for 32-bit paging, 3 for PAE, 4 or 5. */
	int levels;
	bool pse, nx;
	/* The base of SS, outside of 64-bit mode. */
	u32 stack_base;
	/* The code is mapped twice: as a supervisor page, and as a user page. */
	gva_t code[2];
	/* RAX to RDX, RSI, RDI, RSP, RBP and RIP change; the others stay. */
	struct kvm_regs regs;
	u8 image[RANDOM_GUEST_SIZE];

	/* private: */
	struct kvm_random_state *rng;
	u8 *boot;
	gva_t stack;
	bool user;
	int junk_percent;
	int nr_pages;
	u8 level_of[RANDOM_GUEST_SIZE / SZ_4K];
	u64 words[RANDOM_GUEST_SIZE];
};

u64 random_word(struct kvm_random_state *rng);

static inline u32 random_below(struct kvm_random_state *rng, u32 limit)
{
	return kvm_random_u32(rng) % limit;
}

struct random_guest *random_guest_create(struct kvm_random_state *rng, int levels);
void random_guest_free(struct random_guest *g);
struct kvm_vcpu *random_guest_add_vcpu(struct random_guest *g, u32 id);
void random_guest_restart(struct random_guest *g, struct kvm_vcpu *vcpu,
			  struct kvm_random_state *rng);

const void *random_guest_translate(struct random_guest *g, u64 cr3, gva_t gva, bool *user);
bool random_guest_has_word(struct random_guest *g, u64 word);

#endif /* SELFTEST_KVM_RANDOM_GUEST_H */
