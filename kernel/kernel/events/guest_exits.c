// SPDX-License-Identifier: GPL-2.0
/*
 * Tell the hypervisor whether any event wants guest data in host samples.  Only
 * then must it keep a copy of each vCPU's state from one exit to the next entry.
 */
#include <linux/kvm_types.h>
#include <linux/mutex.h>

#include "guest.h"

/* Protects the two below: events and hypervisors come and go in any order. */
static DEFINE_MUTEX(exit_mutex);
static unsigned int nr_exit_events;
static void (*exit_tracker)(bool on);

void perf_guest_get_exits(void)
{
	guard(mutex)(&exit_mutex);

	if (!nr_exit_events++ && exit_tracker)
		exit_tracker(true);
}

void perf_guest_put_exits(void)
{
	guard(mutex)(&exit_mutex);

	if (!--nr_exit_events && exit_tracker)
		exit_tracker(false);
}

/* @track is turned on and off in turn, and may sleep.  NULL removes it. */
void perf_guest_set_exit_tracker(void (*track)(bool on))
{
	guard(mutex)(&exit_mutex);

	if (nr_exit_events && exit_tracker)
		exit_tracker(false);

	exit_tracker = track;

	if (nr_exit_events && exit_tracker)
		exit_tracker(true);
}
EXPORT_SYMBOL_FOR_KVM(perf_guest_set_exit_tracker);
