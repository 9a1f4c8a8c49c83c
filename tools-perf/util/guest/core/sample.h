/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The guest block of a sample, PERF_SAMPLE_GUEST_TYPE: parsing and writing it,
 * and reading the registers and the stack copy in it.
 */
#ifndef __PERF_GUEST_SAMPLE_H
#define __PERF_GUEST_SAMPLE_H

#include <endian.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>
#include <linux/perf_event.h>
#include <linux/types.h>
#include "util/sample.h"

/* More than attr.guest_max_stacks can ask for. */
#define GUEST_SAMPLE_MAX_SEGMENTS	256
/* The bytes of all segments, unpacked: no record has room for more. */
#define GUEST_SAMPLE_MAX_STACK		65536

struct guest_stack_buffer {
	u64	words[GUEST_SAMPLE_MAX_STACK / sizeof(u64)];
	struct perf_guest_segment headers[GUEST_SAMPLE_MAX_SEGMENTS];
};

/* In place of the ids, if the guest is not Linux. */
#define GUEST_NO_TASK	0xffffffffU

/* With PERF_GUEST_MODE_TOOL, what perf record has added in place of a struct perf_guest_task. */
struct guest_task {
	__le32	pid, tid;
	/* The number of the set of mappings that names its frames, or 0. */
	__le32	maps;
	/* If not 0, the chain of that mode was unwound, and this is the verdict. */
	u8	grade, end;
	u8	kernel_grade, kernel_end;
	char	comm[16];
};

static inline const struct guest_task *guest_sample__added(const struct guest_sample *guest)
{
	const struct perf_guest_info *info = guest->info;

	return info && (info->mode & PERF_GUEST_MODE_TOOL) &&
	       info->size >= sizeof(*info) + sizeof(struct guest_task) ? (void *)(info + 1) : NULL;
}

/* The same if it has a task. */
static inline const struct guest_task *guest_sample__task(const struct guest_sample *guest)
{
	const struct guest_task *task = guest_sample__added(guest);

	return task && task->pid != GUEST_NO_TASK ? task : NULL;
}

static inline struct guest_ids guest_sample__ids(const struct guest_sample *guest)
{
	const struct guest_task *task = guest_sample__task(guest);

	return task ? (struct guest_ids) { le32toh(task->pid), le32toh(task->tid) } :
		      (struct guest_ids) { -1, -1 };
}

/* Of a task that is off the CPU.  It is stored as the code of PERF_GUEST_EXIT_TOOL. */
enum guest_state {
	GUEST_STATE_NONE,
	GUEST_STATE_RUNNABLE,
	GUEST_STATE_BLOCKED,
	GUEST_STATE_SLEEPING,
	GUEST_NR_STATES,
};

static inline enum guest_state guest_sample__state(const struct guest_sample *guest)
{
	const struct perf_guest_info *info = guest->info;

	return info && info->exit_kind == PERF_GUEST_EXIT_TOOL &&
	       info->exit_code < GUEST_NR_STATES ?
	       info->exit_code : GUEST_STATE_NONE;
}

static inline const char *guest_state__name(enum guest_state state)
{
	static const char * const names[] = { "N/A", "runnable", "blocked", "sleeping" };

	return names[state];
}

/* Was the sample taken while a guest ran?  It need not have a guest block. */
static inline bool perf_sample__in_guest(const struct perf_sample *sample)
{
	return sample->cpumode == PERF_RECORD_MISC_GUEST_KERNEL ||
	       sample->cpumode == PERF_RECORD_MISC_GUEST_USER;
}

/* The VM that a sample belongs to, or 0 if the sample has no guest block. */
static inline u64 guest_sample__vm_id(const struct guest_sample *guest)
{
	return guest->info ? guest->info->vm_id : 0;
}

/* Are the roots and the entry point valid?  In format 1 only the status tells. */
static inline bool guest_info__has_state(const struct perf_guest_info *info)
{
	return (info->mode & PERF_GUEST_MODE_STATE) ||
	       info->chain_status < PERF_GUEST_STATUS_PROTECTED;
}

/* What a function returns to if it has saved @word: on arm64, that may be signed. */
static inline u64 guest_sample__return_address(const struct guest_sample *guest, u64 word)
{
	return word & (1ULL << 55) ? word | guest->info->pac_mask : word & ~guest->info->pac_mask;
}

/* Its bytes are of no use until guest_sample__unpack(). */
static inline bool guest_segment__is_packed(const struct perf_guest_segment *seg)
{
	return seg->size < seg->valid;
}

/* The copied bytes, in the guest's byte order.  Only @seg->valid are of use. */
static inline const void *guest_segment__data(const struct perf_guest_segment *seg)
{
	return seg + 1;
}

static inline const struct perf_guest_segment *
guest_segment__next(const struct perf_guest_segment *seg)
{
	return guest_segment__data(seg) + seg->size;
}

#define guest_sample__for_each_segment(guest, seg)			\
	for (seg = (guest)->segments; seg != (guest)->segments_end;	\
	     seg = guest_segment__next(seg))

int guest_sample__reg(const struct guest_sample *guest, unsigned int id, u64 *value);
const void *guest_sample__stack(const struct guest_sample *guest, u64 addr, size_t *len);
int guest_sample__read_word(const struct guest_sample *guest, u64 addr, size_t size, u64 *value);

ssize_t guest_sample__parse(struct guest_sample *guest, const struct perf_event_attr *attr,
			    void *block, const void *end, bool swapped);
size_t guest_sample__size(const struct guest_sample *guest, u64 sample_type);
void *guest_sample__synthesize(const struct guest_sample *guest, u64 sample_type, void *block);

size_t guest_segments__pack(struct perf_guest_segment *segments, unsigned int nr, u64 code);
void guest_sample__unpack(struct guest_sample *guest, struct guest_stack_buffer *buffer);

void guest_sample__fprintf(const struct guest_sample *guest, u16 e_machine, FILE *fp);

#endif /* __PERF_GUEST_SAMPLE_H */
