/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SELFTEST_KVM_TINY_VM_ARCH_H
#define SELFTEST_KVM_TINY_VM_ARCH_H

#include <asm/perf_regs.h>

#include "processor.h"

#define TINY_ALL_REGS		(BIT_ULL(PERF_REG_ARM64_MAX) - 1)
#define TINY_FAULT_TRACEPOINT	"kvm/kvm_guest_fault"
#define TINY_SPIN_ASM(label)	label ": b " label

#define TINY_PTE_TABLE		(PTE_VALID | PMD_TYPE_TABLE)
#define TINY_PTE_USER		BIT_ULL(6)
#define TINY_PTE_READ_ONLY	BIT_ULL(7)
/* Flip it in the entry of a table to keep user mode out. */
#define TINY_TABLE_USER		BIT_ULL(61)

#define TINY_DAIF		(PSR_D_BIT | PSR_A_BIT | PSR_I_BIT | PSR_F_BIT)
/* The bits that are RES1 in Armv8.0, and no trap of WFI to EL1. */
#define TINY_SCTLR		(0x30d00800 | SCTLR_EL1_nTWI)

struct tiny_mode {
	/* log2 of the page size, by default 12; the bits of an address, by default 48. */
	u8 granule, va_bits;
	/* If not 0, the stack is in a block at this level, counting up from 1. */
	u8 large;
	/* That block is above 2^48. */
	bool high;
	/* Kernel mode is in the lower half, and user mode in the upper. */
	bool swapped;
	/* Return addresses are signed. */
	bool pac;
	/* The VM has EL2. */
	bool nested;
	/* The case expects a refusal, and so can run under pKVM. */
	bool refused;
	bool no_paging;
	bool user;
	/* A halt needs none. */
	bool irqchip;
	u8 vcpu_id;
};

struct tiny_vm_arch {
	/* The stack pointer that is not in use has @regs.sp. */
	struct user_pt_regs regs;
	u64 sctlr, tcr, vbar;
};

/* Linux's struct pt_regs since 6.18, and its frame record. */
#define TINY_PT_REGS_SIZE	320
#define TINY_PT_REGS_RECORD	296

/* The fields of TCR_EL1 for one half of the address space. */
u64 tiny_tcr(bool upper, int granule, int va_bits);
bool tiny_has_granule(int granule, int va_bits);
/* Does the host run pKVM? */
bool tiny_has_pkvm(void);
struct kvm_vm *tiny_create_vm(bool high);
struct kvm_vcpu *tiny_add_vcpu(struct kvm_vm *vm, u32 id, u32 features);
void tiny_set_regs(struct kvm_vcpu *vcpu, const struct tiny_vm_arch *arch, u64 sp,
		   const u64 root[2]);

static inline unsigned int tiny_level_shift(int granule, int level)
{
	return granule + (level - 1) * (granule - 3);
}

static inline int tiny_levels(int granule, int va_bits)
{
	return (va_bits - granule - 1) / (granule - 3) + 1;
}

#endif /* SELFTEST_KVM_TINY_VM_ARCH_H */
