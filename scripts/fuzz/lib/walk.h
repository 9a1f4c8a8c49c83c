/* SPDX-License-Identifier: GPL-2.0 */
#ifndef FUZZ_WALK_H
#define FUZZ_WALK_H

#include <assert.h>
#include <string.h>
#include <linux/bits.h>

#include "util/guest/core/arch.h"
#include "util/guest/core/sample.h"
#include "util/guest/unwind/unwind.h"

/* Unwind from @ip in @mode, with a stack at @sp that holds the bytes before @end. */
static void walk(struct guest_unwinder *unwinder, u16 mode, u64 ip, u64 sp, const u8 *end)
{
	const struct perf_guest_info info = {
		.size = sizeof(info), .mode = mode | PERF_GUEST_MODE_STATE,
	};
	bool user = mode & PERF_GUEST_MODE_USER;
	struct {
		struct perf_guest_segment	header;
		u8				data[512];
	} stack = { { sp, sizeof(stack.data), sizeof(stack.data) } };
	u64 regs[GUEST_MAX_REGS] = {};
	const struct perf_sample sample = {
		.ip = ip,
		.cpumode = user ? PERF_RECORD_MISC_GUEST_USER : PERF_RECORD_MISC_GUEST_KERNEL,
		.guest = {
			.info = &info, .regs = regs, .regs_mask = BIT_ULL(GUEST_MAX_REGS) - 1,
			.segments = &stack.header, .segments_end = (void *)(&stack + 1),
		},
	};
	const struct perf_event_attr attr = {};
	const struct guest_frame *frames;
	int nr;

	memcpy(stack.data, end - sizeof(stack.data), sizeof(stack.data));
	regs[unwinder->arch->reg_sp] = sp;
	regs[unwinder->arch->reg_fp] = sp + 64;
	nr = guest_unwind__live(unwinder, &sample, &attr, &frames);
	assert(nr > 0 && frames[0].ip == ip);

	/* No word of the stack that is not in the code may become a frame of this mode. */
	for (int i = 1; i < nr && (user || !frames[i].user); i++)
		assert(unwinder->find(NULL, user, frames[i].ip - !frames[i].exact));
	guest_unwinder__exit(unwinder);
}

#endif /* FUZZ_WALK_H */
