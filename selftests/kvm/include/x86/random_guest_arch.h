/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SELFTEST_KVM_RANDOM_GUEST_ARCH_H
#define SELFTEST_KVM_RANDOM_GUEST_ARCH_H

#include <linux/sizes.h>

#include "apic.h"

#define RANDOM_GUEST_MODES	6

#define RANDOM_REG_IP		PERF_REG_X86_IP
#define RANDOM_REG_SP		PERF_REG_X86_SP
#define RANDOM_REG_FP		PERF_REG_X86_BP

#define RANDOM_TRACEPOINTS	"kvm/kvm_pio", "kvm/kvm_fpu", "irq_vectors/local_timer_entry"

/* Two tables per level, and then those that map the stack and the code. */
#define RANDOM_STACK_OFFSET	(20 * SZ_4K)
/* Where a page of stack has saved registers, and the frame pointer that means those. */
#define RANDOM_PT_REGS		0x120
#define RANDOM_EXCEPTION_FP	(RANDOM_PT_REGS + 1)
#define RANDOM_SPECIAL_GPA	APIC_DEFAULT_GPA

struct random_guest_arch {
	/* 0 without paging, 2 for 32-bit paging, 3 for PAE, 4 or 5. */
	int levels;
	bool pse, nx;
	/* R8 to R15 keep these values. */
	struct kvm_regs regs;
	int nr_pages;
	u8 level_of[RANDOM_STACK_OFFSET / SZ_4K];
};

#endif /* SELFTEST_KVM_RANDOM_GUEST_ARCH_H */
