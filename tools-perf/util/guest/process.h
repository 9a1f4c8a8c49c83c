/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_PROCESS_H
#define __PERF_GUEST_PROCESS_H

#include <linux/types.h>

struct guest_object;
struct guest_process;
struct guest_space;
struct perf_sample;

/* Make the process in @space the current one of its VM, as of @sample. */
void guest_space__update_process(struct guest_space *space, const struct perf_sample *sample);

/* The file that has code at @addr, or NULL.  It is added to the maps of the space. */
const struct guest_object *guest_process__find_object(struct guest_process *process, u64 addr);

void guest_process__delete(struct guest_process *process);

#endif /* __PERF_GUEST_PROCESS_H */
