/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SELFTEST_KVM_RANDOM_GUEST_ARCH_H
#define SELFTEST_KVM_RANDOM_GUEST_ARCH_H

#include "tiny_vm.h"

#define RANDOM_GUEST_MODES	8

#define RANDOM_REG_IP		PERF_REG_ARM64_PC
#define RANDOM_REG_SP		PERF_REG_ARM64_SP
#define RANDOM_REG_FP		PERF_REG_ARM64_X29

#define RANDOM_TRACEPOINTS	"kvm/kvm_sys_access", "kvm/kvm_wfx_arm64", "irq/irq_handler_entry"

/* A table for each level, of up to 64K. */
#define RANDOM_STACK_OFFSET	(3 * SZ_64K)
/* Where a page of stack has saved registers, and the frame pointer that means those. */
#define RANDOM_PT_REGS		0x120
#define RANDOM_EXCEPTION_FP	(RANDOM_PT_REGS + TINY_PT_REGS_RECORD)
#define RANDOM_SPECIAL_GPA	GENMASK_ULL(47, 16)

struct random_guest_arch {
	/* The half that has the random tables.  The other has the code. */
	bool upper;
	int granule, va_bits;
	bool pac;
	/* From x5 on, the registers keep these values. */
	struct tiny_vm_arch state;
};

#endif /* SELFTEST_KVM_RANDOM_GUEST_ARCH_H */
