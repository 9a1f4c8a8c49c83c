// SPDX-License-Identifier: GPL-2.0
/*
 * The guest's part of a sample's call chain: unwind the copy of the stack if
 * there is one, and else take the chain that the kernel made.
 */
#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <linux/bitops.h>
#include <linux/kernel.h>
#include <linux/zalloc.h>

#include "util/debug.h"
#include "util/env.h"
#include "util/event.h"
#include "util/evsel.h"
#include "util/guest/image.h"
#include "util/guest/sample.h"
#include "util/guest/unwind-summary.h"
#include "util/guest/unwinder.h"
#include "util/guest/vm.h"

/* Bounds the work that one stack can cause. */
#define GUEST_MAX_STEPS		(16 * GUEST_MAX_FRAMES)
/* What the CPU pushes on entering the kernel, and the padding above it. */
#define MAX_TOP_WORDS		9

enum {
	USE_TABLE	= 1 << 0,
	USE_LIBDW	= 1 << 1,
	USE_LIBUNWIND	= 1 << 2,
	USE_CODE	= 1 << 3,
	USE_FP		= 1 << 4,
	USE_SCAN	= 1 << 5,
};

#if defined(HAVE_LIBDW_SUPPORT)
#define USE_AUTO	(~USE_LIBUNWIND)
#else
#define USE_AUTO	(~USE_LIBDW)
#endif

static const struct {
	const char	*name;
	int		use;
} methods[] = {
	{ "auto",	USE_AUTO },
	{ "orc",	USE_TABLE | USE_CODE },
#ifdef HAVE_LIBDW_SUPPORT
	{ "libdw",	USE_LIBDW },
#endif
#ifdef HAVE_LIBUNWIND_SUPPORT
	{ "libunwind",	USE_LIBUNWIND },
#endif
	{ "fp",		USE_CODE | USE_FP },
	{ "scan",	USE_SCAN },
};

static int use = USE_AUTO;

/* A VM's latest chain, and the count of all of them. */
struct guest_chain {
	struct guest_frame	*frames;
	int			nr, capacity;
	bool			no_memory;
	/* For kernel mode and user mode; GUEST_END_MAX if it has no part there. */
	enum guest_end		end[2];
	struct guest_tally	tally[2];
	/* The sample that was counted last. */
	const struct evsel	*evsel;
	u64			time;
	u32			vcpu_id;
};

int guest_unwind__parse_method(const struct option *opt __maybe_unused, const char *arg,
			       int unset)
{
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
		if (!strcmp(unset ? "auto" : arg, methods[i].name)) {
			use = methods[i].use;
			return 0;
		}
	}

	pr_err("This perf cannot unwind guests by '%s'. It has:", arg);
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		pr_err(" %s", methods[i].name);
	pr_err("\n");
	return -1;
}

static void guest_chain__delete(void *priv)
{
	struct guest_chain *chain = priv;

	free(chain->frames);
	free(chain);
}

static bool guest_chain__add(struct guest_chain *chain, struct guest_frame frame)
{
	if (chain->nr == GUEST_MAX_FRAMES)
		return false;

	if (chain->nr == chain->capacity) {
		int capacity = chain->capacity * 2 ?: 64;
		struct guest_frame *frames = realloc(chain->frames, capacity * sizeof(*frames));

		if (!frames) {
			chain->no_memory = true;
			return false;
		}
		chain->frames = frames;
		chain->capacity = capacity;
	}
	chain->frames[chain->nr++] = frame;
	return true;
}

/* Try @method if nothing has worked so far, and keep the first reason for failing. */
static bool try_method(const struct guest_cursor *c, struct guest_cursor *next, int kind,
		       guest_step_fn *method, enum guest_step *result)
{
	enum guest_step step;

	if (!(use & kind))
		return false;

	step = guest_cursor__try(c, next, method, !(kind & (USE_FP | USE_SCAN)));
	if (step == GUEST_STEP_OK || step == GUEST_STEP_END || *result == GUEST_STEP_NO_RULE)
		*result = step;
	return step == GUEST_STEP_OK || step == GUEST_STEP_END;
}

/* Step to the frame outside of @c by the best method short of scanning. */
enum guest_step guest_unwind__step(const struct guest_cursor *c, struct guest_cursor *next)
{
	enum guest_step step = GUEST_STEP_NO_RULE;

	if (c->site && c->site->in_entry_point)
		return GUEST_STEP_END;

	if (try_method(c, next, USE_TABLE, c->arch->step_table, &step))
		return step;

	/*
	 * A kernel with tables of its own has no frame pointers, and its DWARF
	 * knows less: nothing of assembly, inline or not.
	 */
	if ((use & USE_TABLE) && guest_cursor__has_table(c)) {
		try_method(c, next, USE_CODE, c->arch->step_code, &step);
		return step;
	}

	if (try_method(c, next, USE_LIBDW, guest_libdw__step, &step) ||
	    try_method(c, next, USE_LIBUNWIND, guest_libunwind__step, &step))
		return step;

	/* Until the call is made, the frame pointer may still be the caller's. */
	if (c->frame.exact && try_method(c, next, USE_CODE, c->arch->step_code, &step))
		return step;

	try_method(c, next, USE_FP, c->arch->step_fp, &step);
	return step;
}

static enum guest_step step_or_scan(const struct guest_cursor *c, struct guest_cursor *next)
{
	enum guest_step step = guest_unwind__step(c, next);

	if (step == GUEST_STEP_OK || step == GUEST_STEP_END)
		return step;

	/* What is left of a short copy is the inside of one frame. */
	if (step == GUEST_STEP_NO_STACK && !c->frame.guess &&
	    c->sample->info->stack_status == PERF_GUEST_STATUS_LIMIT)
		return step;

	try_method(c, next, USE_SCAN,
		   use == USE_SCAN ? guest_scan__step : guest_scan__step_checked, &step);
	return step;
}

static enum guest_end why_broken(const struct guest_cursor *c, enum guest_step step)
{
	const struct guest_object *kernel = guest_vm__kernel(c->vm);
	unsigned int status = c->sample->info->stack_status;
	size_t len;

	if (*c->budget <= 0)
		return GUEST_END_TOO_DEEP;

	if (!c->frame.user && c->vm->state != GUEST_KERNEL_NO_IMAGE && !kernel)
		return GUEST_END_WRONG_IMAGE;

	if (!c->frame.user && (!kernel || !guest_image__has_code(kernel->image)))
		return GUEST_END_NO_IMAGE;

	if (c->frame.guess && c->site && (use & USE_SCAN))
		return GUEST_END_SCANNED;

	if (!c->site)
		return GUEST_END_UNKNOWN_CODE;

	if (step == GUEST_STEP_NO_STACK || !guest_sample__stack(c->sample, c->sp, &len)) {
		if (status == PERF_GUEST_STATUS_LIMIT)
			return GUEST_END_SHORT_COPY;
		return status == PERF_GUEST_STATUS_UNREADABLE ? GUEST_END_UNREADABLE :
								GUEST_END_OFF_STACK;
	}
	return step == GUEST_STEP_BAD ? GUEST_END_BAD_FRAME : GUEST_END_NO_RULE;
}

static void load_regs(struct guest_cursor *c)
{
	const u64 *regs = c->sample->regs;
	u64 ip = c->frame.ip;

	for (u64 left = regs ? c->sample->regs_mask : 0; left; left &= left - 1)
		guest_cursor__set_reg(c, __builtin_ctzll(left), *regs++);
	c->frame.ip = ip;
}

static void unwind_copy(struct guest_chain *chain, struct guest_cursor *c)
{
	struct guest_cursor spare, *next = &spare;
	enum guest_step step;
	size_t len;

	load_regs(c);
	guest_cursor__locate(c);
	while ((step = step_or_scan(c, next)) == GUEST_STEP_OK) {
		struct guest_cursor *prev = c;

		c = next;
		next = prev;

		if (!c->hidden && !guest_chain__add(chain, c->frame)) {
			chain->end[prev->frame.user] = GUEST_END_TOO_DEEP;
			return;
		}

		if (c->frame.user && !prev->frame.user) {
			chain->end[0] = GUEST_END_WHOLE;
			if (!guest_sample__stack(c->sample, c->sp, &len))
				return;
		}
	}
	chain->end[c->frame.user] = step == GUEST_STEP_END ? GUEST_END_WHOLE : why_broken(c, step);
}

static bool is_guest_context(u64 ip)
{
	return ip == PERF_CONTEXT_GUEST_KERNEL || ip == PERF_CONTEXT_GUEST_USER;
}

u64 guest_callchain__host_length(const struct ip_callchain *callchain)
{
	u64 i = 0;

	while (i < callchain->nr && !is_guest_context(callchain->ips[i]))
		i++;
	return i;
}

/* Is there code to tell whether the frames that the kernel found by scanning follow calls? */
static bool can_filter(struct guest_vm *vm, const struct guest_frame *leaf)
{
	const struct guest_object *object;

	object = leaf->user ? guest_vm__find_object(vm, true, leaf->ip) : guest_vm__kernel(vm);
	return object && guest_image__has_code(object->image);
}

/* No architecture has more than 57 bits of address. */
static bool is_canonical(u64 ip)
{
	return sign_extend64(ip, 56) == (s64)ip;
}

/* A walk of frame records misses the caller of a function that has not made its own. */
static void add_caller_of_leaf(struct guest_chain *chain, struct guest_cursor *c)
{
	struct guest_cursor caller;

	load_regs(c);
	guest_cursor__locate(c);
	if (guest_cursor__try(c, &caller, c->arch->step_code, true) == GUEST_STEP_OK &&
	    !caller.frame.exact)
		guest_chain__add(chain, caller.frame);
}

/* Add what follows the leaf in the kernel's chain, where the leaf is at index @i. */
static void copy_chain(struct guest_chain *chain, struct guest_cursor *c,
		       const struct perf_sample *sample, u64 i)
{
	const struct perf_event_attr *attr = &sample->evsel->core.attr;
	const struct ip_callchain *callchain = sample->callchain;
	bool user = c->frame.user, new_context = false, marked = false;
	u8 walk = user ? attr->guest_user_walk : attr->guest_kernel_walk;
	bool scanned = walk == PERF_GUEST_WALK_SCAN;
	bool filter = scanned && can_filter(c->vm, &c->frame);
	enum guest_end end = guest_end__from_status(c->sample->info->chain_status);

	if (walk == PERF_GUEST_WALK_FP && c->arch && c->arch->has_link_register &&
	    c->sample->info->chain_status != PERF_GUEST_STATUS_SKIPPED)
		add_caller_of_leaf(chain, c);

	while (++i < callchain->nr) {
		u64 ip = callchain->ips[i];

		if (ip >= PERF_CONTEXT_MAX) {
			if (ip == PERF_CONTEXT_GUEST_USER && !c->frame.user) {
				c->frame.user = true;
				new_context = true;
			} else if (is_guest_context(ip)) {
				marked = true;
			}
			continue;
		}

		/* Where frame pointers end, the kernel may have taken data for one more frame. */
		if (!is_canonical(ip)) {
			end = GUEST_END_NO_FP;
			break;
		}

		c->frame.ip = ip;
		c->frame.exact = new_context;
		c->frame.guess = marked || scanned;
		new_context = false;
		marked = false;

		if (!c->frame.exact) {
			guest_cursor__locate(c);
			if (filter && !(c->site && c->site->follows_call))
				continue;

			/* The kernel does not say which frames were interrupted. */
			c->frame.exact = c->site && !c->site->follows_call;
		}

		if (!guest_chain__add(chain, c->frame)) {
			end = GUEST_END_TOO_DEEP;
			break;
		}
	}

	if (scanned && (end == GUEST_END_WHOLE || end == GUEST_END_TOO_DEEP ||
			end == GUEST_END_NO_FP))
		end = GUEST_END_SCANNED;

	/* The kernel takes a frame pointer of zero for the outermost frame. */
	if (walk == PERF_GUEST_WALK_FP && end == GUEST_END_WHOLE && chain->nr == 1)
		end = GUEST_END_NO_FP;
	else if (walk == PERF_GUEST_WALK_LEAF && end == GUEST_END_NO_FP)
		end = GUEST_END_CONVERTED;

	chain->end[user] = c->frame.user != user ? GUEST_END_WHOLE : end;
}

static const struct guest_arch *find_arch(struct guest_vm *vm)
{
	switch (perf_env__e_machine(vm->machine.env, /*e_flags=*/NULL)) {
	case EM_386:
	case EM_X86_64:
		return &guest_arch_x86;
	case EM_AARCH64:
		return &guest_arch_arm64;
	default:
		return NULL;
	}
}

static bool has_copy(const struct guest_cursor *c)
{
	u64 sp;

	return c->arch && c->sample->info->stack_status != PERF_GUEST_STATUS_SKIPPED &&
	       c->sample->info->stack_status < PERF_GUEST_STATUS_UNSUPPORTED &&
	       c->sample->segments && !guest_sample__reg(c->sample, c->arch->reg_sp, &sp);
}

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

bool guest_unwind__user_state(struct guest_vm *vm, const struct perf_sample *sample,
			      struct guest_user_state *user)
{
	const struct perf_guest_info *info = sample->guest.info;
	struct guest_cursor c = { .vm = vm, .sample = &sample->guest, .arch = find_arch(vm) };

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

static void find_frames(struct guest_chain *chain, struct guest_vm *vm,
			const struct perf_sample *sample)
{
	const struct ip_callchain *callchain = sample->callchain;
	const struct perf_guest_info *info = sample->guest.info;
	u64 leaf = callchain ? guest_callchain__host_length(callchain) + 1 : 0;
	bool has_chain = callchain && leaf < callchain->nr &&
			 callchain->ips[leaf] < PERF_CONTEXT_MAX;
	int budget = GUEST_MAX_STEPS;
	struct guest_cursor c = {
		.vm		= vm,
		.sample		= &sample->guest,
		.arch		= find_arch(vm),
		.budget		= &budget,
		.frame.exact	= true,
	};

	if (!info) {
		c.frame.ip = sample->ip;
		c.frame.user = sample->cpumode == PERF_RECORD_MISC_GUEST_USER;
		if (perf_sample__in_guest(sample))
			guest_chain__add(chain, c.frame);
		return;
	}

	c.frame.user = info->mode & PERF_GUEST_MODE_USER;
	c.word_size = info->mode & PERF_GUEST_MODE_64BIT ? sizeof(u64) : sizeof(u32);

	if (has_chain) {
		c.frame.ip = callchain->ips[leaf];
		c.frame.user = callchain->ips[leaf - 1] == PERF_CONTEXT_GUEST_USER;
	} else if (perf_sample__in_guest(sample)) {
		c.frame.ip = sample->ip;
		c.frame.user = sample->cpumode == PERF_RECORD_MISC_GUEST_USER;
		chain->end[c.frame.user] = guest_end__from_status(info->chain_status);
		if (!sample->ip && info->chain_status == PERF_GUEST_STATUS_PROTECTED)
			return;
	} else if (!c.arch || guest_sample__reg(c.sample, c.arch->reg_ip, &c.frame.ip)) {
		return;
	}

	if (!guest_chain__add(chain, c.frame))
		return;

	if (has_copy(&c))
		unwind_copy(chain, &c);
	else if (has_chain)
		copy_chain(chain, &c, sample, leaf);
	else if (info->chain_status == PERF_GUEST_STATUS_OK)
		chain->end[c.frame.user] = GUEST_END_NOT_RECORDED;
}

static void count_chain(struct guest_chain *chain, const struct perf_sample *sample)
{
	const struct perf_guest_info *info = sample->guest.info;
	bool guessed[2] = {};

	if (!info)
		return;

	if (sample->time && sample->time != -1ULL && sample->time == chain->time &&
	    sample->evsel == chain->evsel && info->vcpu_id == chain->vcpu_id)
		return;

	chain->time = sample->time;
	chain->evsel = sample->evsel;
	chain->vcpu_id = info->vcpu_id;

	/* The step into user mode is the last of the kernel's part. */
	for (int i = 1; i < chain->nr; i++)
		guessed[chain->frames[i - 1].user] |= chain->frames[i].guess;

	for (int user = 0; user < 2; user++) {
		if (chain->end[user] == GUEST_END_MAX)
			continue;

		chain->tally[user].ends[chain->end[user]]++;
		if (chain->end[user] == GUEST_END_WHOLE)
			chain->tally[user].guessed += guessed[user];
	}
}

int guest_unwind(struct guest_vm *vm, const struct perf_sample *sample,
		 int max_stack, const struct guest_frame **frames)
{
	struct guest_chain *chain = vm->priv;

	if (!chain) {
		chain = zalloc(sizeof(*chain));
		if (!chain)
			return -ENOMEM;

		vm->priv = chain;
		vm->priv_delete = guest_chain__delete;
	}

	chain->nr = 0;
	chain->no_memory = false;
	chain->end[0] = GUEST_END_MAX;
	chain->end[1] = GUEST_END_MAX;

	find_frames(chain, vm, sample);
	if (chain->no_memory)
		return -ENOMEM;

	count_chain(chain, sample);
	*frames = chain->frames;
	return min(chain->nr, max(max_stack, 1));
}

unsigned int guest_unwind__status(struct guest_vm *vm)
{
	const struct guest_chain *chain = vm->priv;

	if (chain->end[0] != GUEST_END_MAX)
		return guest_end__to_status(chain->end[0]);
	if (chain->end[1] != GUEST_END_MAX)
		return guest_end__to_status(chain->end[1]);
	return PERF_GUEST_STATUS_SKIPPED;
}

size_t guest_unwind__fprintf_summary(struct guest_vm *vm, FILE *fp)
{
	const struct guest_chain *chain = vm->priv;

	return chain ? guest_tally__fprintf(&chain->tally[0], &chain->tally[1], vm->name, fp) : 0;
}
