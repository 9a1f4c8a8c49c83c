/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The address spaces of guests: which VM, and which process in it, a sample
 * belongs to.
 */
#ifndef __PERF_GUEST_SPACE_H
#define __PERF_GUEST_SPACE_H

#include <linux/types.h>

struct guest_vm;
struct guest_vms;
struct hashmap;
struct perf_sample;
struct thread;

/* The value of sample->vcpu if the sample does not tell. */
#define GUEST_NO_VCPU	((u32)-1)

/**
 * struct guest_space - one set of page tables in one VM
 * @vm:     the VM
 * @thread: stands for the guest's process in thread__find_map().  Its machine
 *          is the VM's and its maps are the process's, at first just one,
 *          without symbols, that covers everything.
 * @root:   the address of the page tables, or 0 if there are none or the sample
 *          does not tell
 */
struct guest_space {
	struct guest_vm	*vm;
	struct thread	*thread;
	u64		root;
};

struct guest_spaces {
	struct guest_vms	*vms;

	/* Private. */
	struct hashmap		*by_root;
	struct hashmap		*no_pti;
};

struct machines;

struct guest_spaces *guest_spaces__new(struct machines *machines);
void guest_spaces__delete(struct guest_spaces *spaces);
int guest_spaces__attach(struct guest_spaces *spaces, struct perf_sample *sample);

#endif /* __PERF_GUEST_SPACE_H */
