// SPDX-License-Identifier: GPL-2.0
/*
 * The disguises of an exit that are particular to VMX.
 */
#include <linux/kvm_host.h>

#include "vmx/vmx.h"
#include "staged.h"

#define MACHINE_CHECK	(INTR_INFO_VALID_MASK | INTR_TYPE_HARD_EXCEPTION | MC_VECTOR)

void staged_flip_vmx(struct kvm_vcpu *vcpu, enum staged_exit exit, u64 *saved)
{
	struct vcpu_vt *vt = to_vt(vcpu);

	if (exit == STAGED_MACHINE_CHECK && vt->exit_intr_info != MACHINE_CHECK) {
		vt->exit_intr_info = MACHINE_CHECK;
		kvm_register_mark_available(vcpu, VCPU_REG_EXIT_INFO_2);
	} else if (exit == STAGED_MACHINE_CHECK) {
		/* KVM reads the VMCS again. */
		vt->exit_intr_info = 0;
		kvm_clear_available_registers(vcpu, BIT(VCPU_REG_EXIT_INFO_2));
	} else if (vt->exit_reason.basic == EXIT_REASON_MCE_DURING_VMENTRY) {
		vt->exit_reason.full = *saved;
	} else {
		*saved = vt->exit_reason.full;
		vt->exit_reason.full = VMX_EXIT_REASONS_FAILED_VMENTRY |
				       EXIT_REASON_MCE_DURING_VMENTRY;
	}
}
