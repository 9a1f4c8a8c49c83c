/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_NOTE_H
#define __PERF_GUEST_NOTE_H

#include <stdbool.h>
#include <linux/types.h>
#include "util/strbuf.h"

struct perf_sample;

#define GUEST_NOTE_MAX_ADDRS	512

/* What the reader of a VM's memory needs of a sample of its kernel mode. */
struct guest_note {
	u64	time, entry;
	/* PERF_GUEST_MODE_* */
	u16	mode;
	/* The sample is still in its ring, and may never be stored. */
	bool	peeked;
	u32	nr;
	/* The IP, and then what may be code. */
	u64	addrs[];
};

/* Of struct guest_note, and of struct guest_task_note. */
struct guest_notes {
	struct strbuf	kernel, tasks;
	/* The VM has been sampled in user mode. */
	bool		has_user;
};

static inline size_t guest_note__size(const struct guest_note *note)
{
	return sizeof(*note) + note->nr * sizeof(note->addrs[0]);
}

#define guest_notes__for_each(notes, note)					\
	for (const struct guest_note *note = (const void *)(notes)->buf;	\
	     (const char *)note < (notes)->buf + (notes)->len;			\
	     note = (const void *)note + guest_note__size(note))

/* @note has room for GUEST_NOTE_MAX_ADDRS.  Returns false if @sample needs nothing read. */
bool guest_note__init(struct guest_note *note, const struct perf_sample *sample);

#endif /* __PERF_GUEST_NOTE_H */
