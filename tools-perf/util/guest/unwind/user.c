// SPDX-License-Identifier: GPL-2.0
/*
 * The part of a chain that is in user mode, and all of it if the guest is not Linux.
 * perf record unwinds that while the code is in memory, and stores only the frames.
 */
#include <errno.h>
#include <linux/kernel.h>

#include "util/event.h"
#include "util/guest/core/attr.h"
#include "util/guest/unwind/chain.h"

/* What the CPU pushes on entering the kernel, and the padding above it. */
#define MAX_TOP_WORDS		9
/* A scan of such a guest reads its memory, and may have no top of the stack to stop at. */
#define MAX_FOREIGN_STEPS	2048

/* The registers of user mode are saved at the top of a kernel stack. */
static bool find_user_regs(struct guest_cursor *c)
{
	const struct perf_guest_segment *seg;

	guest_sample__for_each_segment(c->sample, seg) {
		for (int i = 1; i <= MAX_TOP_WORDS; i++) {
			if (c->arch->enter_user(c, seg->address + seg->valid - i * c->word_size))
				return true;
		}
	}
	return false;
}

bool guest_unwind__user_state(const struct guest_arch *arch, const struct perf_sample *sample,
			      struct guest_user_state *user)
{
	const struct perf_guest_info *info = sample->guest.info;
	struct guest_cursor c = { .sample = &sample->guest, .arch = arch };

	if (!info || !c.arch)
		return false;

	c.word_size = info->mode & PERF_GUEST_MODE_64BIT ? sizeof(u64) : sizeof(u32);
	if (!(info->mode & PERF_GUEST_MODE_USER)) {
		if (!find_user_regs(&c))
			return false;
	} else if (guest_sample__reg(c.sample, c.arch->reg_ip, &c.frame.ip) ||
		   guest_sample__reg(c.sample, c.arch->reg_sp, &c.sp)) {
		return false;
	}

	*user = (struct guest_user_state) { c.frame.ip, c.sp, c.word_size };
	return true;
}

size_t guest_frames__encode(const struct guest_frame *frames, int nr, const struct guest_task *task,
			    u64 *ips)
{
	u64 *pos = ips;

	for (int i = 0; i < nr; i++) {
		u64 context = frames[i].user ? PERF_CONTEXT_GUEST_USER : PERF_CONTEXT_GUEST_KERNEL;

		if (!i || frames[i].user != frames[i - 1].user)
			*pos++ = context;
		else if (task && frames[i].exact && (frames[i].user || task->kernel_grade))
			*pos++ = PERF_CONTEXT_GUEST;
		/* A context that changes nothing marks a guess.  The kernel writes none. */
		if (frames[i].guess)
			*pos++ = context;
		*pos++ = frames[i].ip;
	}
	return pos - ips;
}

u64 guest_callchain__before_user(const struct ip_callchain *callchain)
{
	u64 i = 0;

	while (i < callchain->nr && callchain->ips[i] != PERF_CONTEXT_GUEST_USER)
		i++;
	return i;
}

/* Of a sample of kernel mode: from where that was entered. */
static void unwind_below_kernel(struct guest_chain *chain, struct guest_cursor *c,
				const struct ip_callchain *callchain)
{
	u64 at = callchain ? guest_callchain__before_user(callchain) + 1 : 0;
	size_t len;

	c->word_size = sizeof(u64);
	if (find_user_regs(c) && c->frame.user) {
		if (guest_chain__add(chain, c->frame) &&
		    guest_sample__stack(c->sample, c->sp, &len))
			guest_chain__unwind(chain, c, /*walk=*/NULL, 0);
	} else if (callchain && at < callchain->nr) {
		guest_chain__add(chain, (struct guest_frame) {
			.ip = callchain->ips[at], .user = true, .exact = true,
		});
	}
}

int guest_unwind__live(struct guest_unwinder *unwinder, const struct perf_sample *sample,
		       const struct perf_event_attr *attr, const struct guest_frame **frames)
{
	struct guest_chain *chain = guest_unwinder__begin(unwinder);
	int budget = unwinder->is_foreign ? MAX_FOREIGN_STEPS : GUEST_MAX_STEPS;
	u64 missed = 0;
	struct guest_cursor c = {
		.unwinder	= unwinder,
		.sample		= &sample->guest,
		.attr		= attr,
		.arch		= unwinder->arch,
		.use		= USE_AUTO,
		.budget		= &budget,
		.missed		= &missed,
	};

	if (!chain)
		return -ENOMEM;

	if (unwinder->is_foreign || (sample->guest.info->mode & PERF_GUEST_MODE_USER))
		guest_chain__find(chain, &c, sample);
	else
		unwind_below_kernel(chain, &c, sample->callchain);

	/* What a guess leads to can follow all the rules, and be as stale. */
	for (int i = 1; i < chain->nr; i++)
		chain->frames[i].guess |= chain->frames[i - 1].guess;

	/* The remedies for these would be files, or another way to record. */
	if (chain->verdict[1].end == GUEST_END_UNKNOWN_CODE && !unwinder->is_foreign)
		chain->verdict[1].end = GUEST_END_GENERATED;
	else if (chain->verdict[1].end == GUEST_END_NO_RULE)
		chain->verdict[1].end = GUEST_END_NOT_IN_MEMORY;

	*frames = chain->frames;
	return chain->no_memory ? -ENOMEM : chain->nr;
}

u64 guest_unwind__outermost_sp(const struct guest_unwinder *unwinder)
{
	const struct guest_chain *chain = unwinder->chain;

	return chain->verdict[1].grade == GUEST_WHOLE ? chain->outermost_sp : 0;
}

bool guest_unwind__may_lack_stack(const struct guest_unwinder *unwinder)
{
	const struct guest_chain *chain = unwinder->chain;

	return !chain->has_ended && chain->verdict[1].end != GUEST_END_GENERATED &&
	       chain->verdict[1].end != GUEST_END_NOT_IN_MEMORY;
}

void guest_unwind__verdict(const struct guest_unwinder *unwinder, int nr, struct guest_task *task)
{
	const struct guest_chain *chain = unwinder->chain;
	bool is_cut = nr < chain->nr && nr <= chain->verdict[1].nr;

	task->grade = is_cut ? GUEST_CUT : chain->verdict[1].grade;
	task->end = is_cut ? GUEST_END_BAD_FRAME : chain->verdict[1].end;
	if (task->pid == GUEST_NO_TASK) {
		task->kernel_grade = chain->verdict[0].grade;
		task->kernel_end = chain->verdict[0].end;
	}
}

/* Add the frames from the context at index @at on, and judge those of its mode so. */
static void decode(struct guest_chain *chain, const struct ip_callchain *callchain, u64 at,
		   u8 grade, u8 end)
{
	bool user = callchain->ips[at] == PERF_CONTEXT_GUEST_USER;
	struct guest_frame frame = { .user = user, .exact = true };

	while (++at < callchain->nr) {
		frame.ip = callchain->ips[at];
		if (frame.ip == PERF_CONTEXT_GUEST_USER && !frame.user) {
			frame = (struct guest_frame) { .user = true, .exact = true };
		} else if (frame.ip >= PERF_CONTEXT_MAX) {
			frame.exact |= frame.ip == PERF_CONTEXT_GUEST;
			frame.guess |= frame.ip != PERF_CONTEXT_GUEST;
		} else if (guest_chain__add(chain, frame)) {
			frame = (struct guest_frame) { .user = frame.user };
		}
	}

	chain->verdict[user] = (struct verdict) {
		.grade	= grade,
		.end	= end < GUEST_END_MAX ? end : GUEST_END_UNKNOWN_STATUS,
		.nr	= chain->nr,
	};
	if (chain->nr && chain->frames->user == user)
		chain->status = guest_end__to_status(chain->verdict[user].end);
}

/* A copy, with the files that the user has named, can do better than the code alone. */
static bool copy_does_better(const struct guest_chain *chain, int first, u8 grade,
			     const struct ip_callchain *callchain, u64 at)
{
	const struct verdict *own = &chain->verdict[callchain->ips[at] == PERF_CONTEXT_GUEST_USER];
	int sure = 0;

	if (own->grade == GUEST_WHOLE || grade == GUEST_WHOLE)
		return own->grade == GUEST_WHOLE;

	for (u64 i = at + 1; i < callchain->nr && callchain->ips[i] != callchain->ips[at]; i++)
		sure += callchain->ips[i] < PERF_CONTEXT_MAX;
	return own->nr - first > sure;
}

static void use_recorded_kernel(struct guest_chain *chain, const struct perf_sample *sample,
				const struct guest_task *task, bool is_auto)
{
	const struct ip_callchain *callchain = sample->callchain;
	u64 at = guest_callchain__host_length(callchain);

	if (task->kernel_grade >= GUEST_GRADE_MAX || at + 1 >= callchain->nr ||
	    (sample->guest.nr_segments &&
	     (!is_auto || copy_does_better(chain, 0, task->kernel_grade, callchain, at))))
		return;

	chain->nr = 0;
	memset(chain->verdict, 0, sizeof(chain->verdict));
	decode(chain, callchain, at, task->kernel_grade, task->kernel_end);
}

/* Put the frames that perf record has found in place of those that were. */
void guest_chain__use_recorded(struct guest_chain *chain, const struct perf_sample *sample,
			       bool is_auto)
{
	const struct guest_task *task = guest_sample__added(&sample->guest);
	const struct ip_callchain *callchain = sample->callchain;
	struct verdict *verdict = &chain->verdict[1];
	u64 at = task && callchain ? guest_callchain__before_user(callchain) : 0;
	int first = 0;

	if (task && task->kernel_grade && callchain)
		use_recorded_kernel(chain, sample, task, is_auto);

	if (guest_sample__task(&sample->guest) && verdict->end == GUEST_END_UNKNOWN_CODE &&
	    !task->maps)
		verdict->end = GUEST_END_PROCESS_UNREAD;
	if (!task || !task->grade || task->grade >= GUEST_GRADE_MAX || !callchain ||
	    at + 1 >= callchain->nr)
		return;

	while (first < chain->nr && !chain->frames[first].user)
		first++;
	/* A kernel's chain that is cut must not seem to lead there. */
	if (first == chain->nr)
		return;

	/* A raw copy, with the files of its programs, can do better. */
	if (perf_sample__guest_attr(sample)->guest_flags & PERF_GUEST_USER_STACK &&
	    sample->guest.nr_segments &&
	    (!is_auto || (verdict->grade == GUEST_WHOLE && task->grade != GUEST_WHOLE) ||
	     (task->pid == GUEST_NO_TASK &&
	      copy_does_better(chain, first, task->grade, callchain, at))))
		return;

	chain->nr = first;
	decode(chain, callchain, at, task->grade, task->end);
}
