/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_CALLCHAIN_H
#define __PERF_GUEST_CALLCHAIN_H

#include <stdbool.h>
#include <stdio.h>

struct addr_location;
struct callchain_cursor;
struct machines;
struct perf_sample;
struct symbol;
struct thread;

/* As __thread__resolve_callchain(), for a sample that has a guest.space. */
int guest_callchain__resolve(struct thread *thread, struct callchain_cursor *cursor,
			     struct perf_sample *sample, struct symbol **parent,
			     struct addr_location *root_al, int max_stack, bool symbols);

/* One line for each VM, on how many of the chains resolved so far are whole. */
void guest_callchain__fprintf_summary(struct machines *machines, const char *prefix, FILE *fp);

#endif /* __PERF_GUEST_CALLCHAIN_H */
