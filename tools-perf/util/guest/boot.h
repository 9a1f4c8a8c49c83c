/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_BOOT_H
#define __PERF_GUEST_BOOT_H

#include <stdbool.h>
#include <linux/list.h>
#include "evidence.h"
#include "vm.h"

struct guest_modules;

/* Further ones are treated as boots without an entry point. */
#define GUEST_MAX_BOOTS	256

/* What a VM's kernel mode runs, from one start of it to the next. */
struct guest_boot {
	struct list_head	node;
	struct guest_boot_id	id;
	enum guest_kernel_state	state;
	struct guest_object	kernel;
	struct guest_evidence	evidence;
	/* No more evidence is needed. */
	bool			sure;
	/* The last try could not choose between images. */
	bool			tie;
	/* It has been found at some time. */
	bool			found;
	struct guest_modules	*modules;
};

/* Make the boot of @sample the VM's current one, and bring it up to date. */
void guest_vm__update_boot(struct guest_vm *vm, const struct perf_sample *sample);
void guest_vm__delete_boots(struct guest_vm *vm);

/* Fill in @object and add it to the VM's kernel maps, and the reverse. */
bool guest_vm__place(struct guest_vm *vm, struct guest_object *object, struct guest_image *image,
		     u64 bias);
void guest_vm__unplace(struct guest_vm *vm, struct guest_object *object);

/* Add a placed object to the VM's kernel maps, or take it out. */
void guest_vm__map_object(struct guest_vm *vm, struct guest_object *object, bool mapped);

#endif /* __PERF_GUEST_BOOT_H */
