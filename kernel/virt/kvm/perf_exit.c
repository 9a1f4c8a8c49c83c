// SPDX-License-Identifier: GPL-2.0-only
/*
 * Remember a vCPU's state at each exit, for samples of the host that handles it.
 *
 * Such a sample can land anywhere in KVM: in the middle of filling a register
 * cache, of switching contexts or of emulating a mode change.  Just after the
 * exit the state is whole, and it is also that of the code which caused the work.
 * The copy is made from the kvm_exit tracepoint, so that the path in and out of
 * the guest gains no instruction for those who don't use this.
 */
#include <linux/kvm_host.h>
#include <linux/perf_guest.h>
#include <linux/tracepoint.h>

/* Changes each time the probes go on, to disown what was copied before. */
static unsigned long kvm_perf_epoch = 1;

/* Return the state that the host is working for, or NULL and the reason. */
struct kvm_perf_state *kvm_perf_exit_state(struct kvm_vcpu *vcpu, u8 *status)
{
	/* Polling and sleeping are not work for the code that ran last. */
	*status = PERF_GUEST_STATUS_HALTED;
	if (kvm_arch_perf_is_halted(vcpu))
		return NULL;

	*status = PERF_GUEST_STATUS_NO_STATE;
	if (READ_ONCE(vcpu->perf_exit.epoch) != READ_ONCE(kvm_perf_epoch))
		return NULL;

	*status = vcpu->perf_exit.state.status;
	return &vcpu->perf_exit.state;
}

void kvm_perf_drop_exit(struct kvm_vcpu *vcpu)
{
	WRITE_ONCE(vcpu->perf_exit.epoch, 0);
}

void kvm_perf_save_exit(struct kvm_vcpu *vcpu)
{
	struct kvm_perf_exit *exit = &vcpu->perf_exit;

	/* The only concurrent reader is an interrupt on this CPU. */
	kvm_perf_drop_exit(vcpu);
	barrier();

	exit->state.info = (struct perf_guest_info) { };
	kvm_arch_perf_get_state(vcpu, &exit->state, true);

	barrier();
	WRITE_ONCE(exit->epoch, READ_ONCE(kvm_perf_epoch));
}

/* Should a probe fail to register, samples say that there is no state. */
static void kvm_perf_track_exits(bool on)
{
#ifdef CONFIG_TRACEPOINTS
	const struct kvm_perf_probe *entry = &kvm_arch_perf_probes[0], *exit = entry + 1;
	static bool entry_on, exit_on;

	if (on) {
		WRITE_ONCE(kvm_perf_epoch, kvm_perf_epoch + 1);

		/* Go around perf's own probes, whose samples want the state. */
		entry_on = !tracepoint_probe_register_prio(entry->tracepoint, entry->func, NULL,
							   TRACEPOINT_DEFAULT_PRIO - 1);
		exit_on = entry_on &&
			  !tracepoint_probe_register_prio(exit->tracepoint, exit->func, NULL,
							  TRACEPOINT_DEFAULT_PRIO + 1);
		return;
	}

	if (exit_on)
		tracepoint_probe_unregister(exit->tracepoint, exit->func, NULL);
	if (entry_on)
		tracepoint_probe_unregister(entry->tracepoint, entry->func, NULL);
#endif
}

void kvm_perf_register_exits(void)
{
	perf_guest_set_exit_tracker(kvm_perf_track_exits);
}

void kvm_perf_unregister_exits(void)
{
	perf_guest_set_exit_tracker(NULL);
}
