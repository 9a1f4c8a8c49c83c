/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A guest of a few instructions, in any CPU and paging mode, for perf to sample.
 *
 * Left alone, it makes TINY_DEPTH nested calls and then spins at its leaf.  After
 * tiny_start_at_leaf() it only spins, and its stack is the test's to make up.
 */
#ifndef SELFTEST_KVM_TINY_VM_H
#define SELFTEST_KVM_TINY_VM_H

#include <linux/sizes.h>

#include "perf_guest.h"
#include "processor.h"

#define TINY_DEPTH		4
#define TINY_STACK_SIZE		SZ_16K

#define TINY_RAM		(SZ_2G - SZ_2M)
#define TINY_RAM_SIZE		SZ_2M
/* No memslot is here, unless a test adds one. */
#define TINY_HOLE		SZ_1G

#define TINY_PTE_PRESENT	BIT_ULL(0)
#define TINY_PTE_WRITE		BIT_ULL(1)
#define TINY_PTE_USER		BIT_ULL(2)
#define TINY_PTE_LARGE		BIT_ULL(7)

struct tiny_mode {
	/* 2 for 32-bit paging, 3 for PAE, 4 or 5; 0 for no paging. */
	u8 levels;
	/* If not 0, the stack is in a large page at this level. */
	u8 large;
	/* That page is above 4G. */
	bool high;
	/* 32-bit code in spite of 4 or 5 levels. */
	bool compat;
	bool user;
	bool irqchip;
	u8 vm_type;
	u8 vcpu_id;
};

struct tiny_range {
	gva_t start, end;
};

struct tiny_vm {
	struct tiny_mode mode;
	struct kvm_vm *vm;
	struct kvm_vcpu *vcpu;
	unsigned int word;

	/* The page of code, where in it the guest ends up, and the end of the stack. */
	gva_t code, leaf, top;
	/* The return addresses of the guest's calls, the innermost first. */
	u64 callers[TINY_DEPTH];

	/* A test may change these until tiny_load(), which the first sample implies. */
	struct kvm_regs regs;
	struct kvm_sregs sregs;

	/* What tiny_sample() opens, and what it got. */
	struct perf_event_attr attr;
	struct perf_guest_event *event;
	struct perf_guest_sample sample;

	/* private: */
	bool loaded;
	gpa_t free;
	int nr_maps;
	struct {
		gva_t gva;
		gpa_t gpa;
		u64 size;
	} maps[256];
};

/* Skips the case if the CPU lacks @mode.  The VM lasts as long as the process. */
struct tiny_vm *tiny_create(struct tiny_mode mode);
#define TINY_VM(...) tiny_create((struct tiny_mode) { __VA_ARGS__ })

void tiny_load(struct tiny_vm *t);
void tiny_start_at_leaf(struct tiny_vm *t, gva_t sp, gva_t fp);
void tiny_set_leaf(struct tiny_vm *t, const void *code, size_t size);

/* Zeroed RAM that is resident in the host.  Each page is below the one before. */
gpa_t tiny_alloc(struct tiny_vm *t, size_t size);
void tiny_map(struct tiny_vm *t, gva_t gva, gpa_t gpa, int level, bool user);
void tiny_map_new(struct tiny_vm *t, gva_t gva, size_t size, bool user);
/* The entry for @gva at @level, counting up from 1; 32 bits wide with 2 levels. */
void *tiny_pte(struct tiny_vm *t, gva_t gva, int level);
gpa_t tiny_gpa(struct tiny_vm *t, gva_t gva);

static inline void *tiny_hva(struct tiny_vm *t, gva_t gva)
{
	return addr_gpa2hva(t->vm, tiny_gpa(t, gva));
}

#define __TINY_ARRAY(type, ...) \
	(const type[]) { __VA_ARGS__ }, sizeof((const type[]) { __VA_ARGS__ }) / sizeof(type)

/* Store words of the guest's size, e.g. a frame: the caller's FP, then its IP. */
void __tiny_poke(struct tiny_vm *t, gva_t gva, const u64 *words, int nr);
#define tiny_poke(t, gva, ...) __tiny_poke(t, gva, __TINY_ARRAY(u64, __VA_ARGS__))

/* What the CPU pushes on an interrupt, in the TINY_IRET_SIZE bytes below @end. */
#define TINY_IRET_SIZE		40
void tiny_poke_iret(struct tiny_vm *t, gva_t end, u64 ip, u64 sp, bool user);

/* Open @t->attr in place of the last event, and get a sample at the leaf. */
void tiny_sample(struct tiny_vm *t);
/* Get another from the same event. */
void tiny_next(struct tiny_vm *t);

/* The sample has this status, and just these entries after the leaf. */
void __tiny_assert_chain(struct tiny_vm *t, u8 status, const u64 *ips, int nr);
#define tiny_assert_chain(t, status, ...) \
	__tiny_assert_chain(t, PERF_GUEST_STATUS_##status, __TINY_ARRAY(u64, __VA_ARGS__))

static inline void tiny_assert_calls(struct tiny_vm *t)
{
	__tiny_assert_chain(t, PERF_GUEST_STATUS_OK, t->callers, TINY_DEPTH);
}

/* The sample has this status, and just these ranges of the guest's memory. */
void __tiny_assert_stack(struct tiny_vm *t, u8 status, const struct tiny_range *ranges, int nr);
#define tiny_assert_stack(t, status, ...)			\
	__tiny_assert_stack(t, PERF_GUEST_STATUS_##status,	\
			    __TINY_ARRAY(struct tiny_range, __VA_ARGS__))

/* The sample has the leaf and nothing else, for this reason. */
static inline void tiny_assert_nothing(struct tiny_vm *t, u8 status)
{
	__tiny_assert_chain(t, status, NULL, 0);
	__tiny_assert_stack(t, status, NULL, 0);
}

#endif /* SELFTEST_KVM_TINY_VM_H */
