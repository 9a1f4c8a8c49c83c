// SPDX-License-Identifier: GPL-2.0
/*
 * The guest's part of a sample's call chain: unwind the copy of the stack if
 * there is one, and else take the chain that the kernel made.
 */
#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <linux/kernel.h>
#include <linux/zalloc.h>

#include "util/debug.h"
#include "util/event.h"
#include "util/guest/core/attr.h"
#include "util/guest/core/options.h"
#include "util/guest/image/image.h"
#include "util/guest/image/pe.h"
#include "util/guest/unwind/chain.h"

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

int guest_unwind__parse_method(const struct option *opt __maybe_unused, const char *arg,
			       int unset)
{
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
		if (!strcmp(unset ? "auto" : arg, methods[i].name)) {
			guest_options.unwind = i;
			return 0;
		}
	}

	pr_err("This perf cannot unwind guests by '%s'. It has:", arg);
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		pr_err(" %s", methods[i].name);
	pr_err("\n");
	return -1;
}

void guest_unwinder__exit(struct guest_unwinder *unwinder)
{
	if (unwinder->chain)
		free(unwinder->chain->frames);
	zfree(&unwinder->chain);
}

bool guest_chain__add(struct guest_chain *chain, struct guest_frame frame)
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
	u64 missed = *c->missed;
	enum guest_step step;

	if (!(c->use & kind))
		return false;

	step = guest_cursor__try(c, next, method, !(kind & (USE_FP | USE_SCAN | USE_PROGRAM)));
	if (step == GUEST_STEP_ZERO)
		step = guest_cursor__ends_at_zero(c, next->sp) ? GUEST_STEP_END :
								 GUEST_STEP_NO_RULE;

	if (step == GUEST_STEP_OK || step == GUEST_STEP_END || *result == GUEST_STEP_NO_RULE)
		*result = step;
	else
		*c->missed = missed;
	return step == GUEST_STEP_OK || step == GUEST_STEP_END;
}

static u64 frame_pointer(const struct guest_cursor *c)
{
	u64 fp = 0;

	guest_cursor__reg(c, c->arch->reg_fp, &fp);
	return fp;
}

static enum guest_step try_user_methods(const struct guest_cursor *c, struct guest_cursor *next)
{
	enum guest_step step = GUEST_STEP_NO_RULE;

	if (c->site && c->arch->is_sigreturn(c) &&
	    try_method(c, next, USE_CODE, c->arch->step_signal, &step))
		return step;

	if (guest_go__switches_stacks(c)) {
		/* On arm64, some clear the frame pointer though they do have a caller. */
		if (!frame_pointer(c))
			return c->site->go.comes_back ? GUEST_STEP_NO_STACK : GUEST_STEP_END;
		try_method(c, next, USE_FP, c->arch->step_fp, &step);
		return step == GUEST_STEP_NO_RULE ? GUEST_STEP_NO_STACK : step;
	}

	/* Where a table leads out of the copy, any other answer is wrong. */
	if (try_method(c, next, USE_TABLE, guest_go__step, &step) ||
	    try_method(c, next, USE_LIBDW, guest_libdw__step, &step) ||
	    try_method(c, next, USE_LIBUNWIND, guest_libunwind__step, &step) ||
	    step == GUEST_STEP_NO_STACK)
		return step;

	if (step == GUEST_STEP_NO_RULE && guest_cursor__frame_kind(c) == GUEST_FRAME_FIRST)
		return GUEST_STEP_END;

	if (!try_method(c, next, USE_PROGRAM, c->arch->step_program, &step) &&
	    !(c->frame.exact && try_method(c, next, USE_CODE, c->arch->step_code, &step)))
		try_method(c, next, USE_FP, c->arch->step_fp, &step);
	return step;
}

/*
 * The first word that can be a return address is the right one, and no guess, if the
 * frame pointer has led there too, or if its call has started the stack.
 */
static enum guest_step try_nearest(const struct guest_cursor *c, struct guest_cursor *next,
				   enum guest_step step)
{
	/* If the code has led to a caller that is of no use, a scan passes it by too. */
	bool may_scan = (c->use & USE_SCAN) && step != GUEST_STEP_BAD;
	struct guest_cursor nearest;
	bool by_fp = try_method(c, next, USE_FP, c->arch->step_fp, &step);

	if (step == GUEST_STEP_END || (by_fp && next->frame.exact))
		return step;

	next->frame.guess = true;
	if (!may_scan || guest_cursor__try(c, &nearest, guest_scan__step, false) != GUEST_STEP_OK)
		return step;

	if (by_fp) {
		next->frame.guess = nearest.sp != next->sp;
	} else if (guest_cursor__frame_kind(&nearest) == GUEST_FRAME_FIRST) {
		*next = nearest;
		next->frame.guess = false;
		step = GUEST_STEP_OK;
	}
	return step;
}

static enum guest_step try_foreign_methods(const struct guest_cursor *c, struct guest_cursor *next)
{
	const struct guest_arch *arch = c->arch;
	enum guest_step step = GUEST_STEP_NO_RULE;

	if (try_method(c, next, USE_TABLE, arch->step_pe, &step) || step == GUEST_STEP_NO_STACK ||
	    try_method(c, next, USE_CODE, arch->step_interrupt, &step) ||
	    try_method(c, next, USE_PROGRAM, arch->step_program, &step) ||
	    (c->frame.exact && try_method(c, next, USE_CODE, arch->step_code, &step)))
		return step;

	if (guest_cursor__frame_kind(c) == GUEST_FRAME_FIRST)
		return GUEST_STEP_END;
	if (try_method(c, next, USE_PROGRAM, arch->step_by_caller, &step))
		return step;
	return try_nearest(c, next, step);
}

static enum guest_step try_methods(const struct guest_cursor *c, struct guest_cursor *next)
{
	enum guest_step step = GUEST_STEP_NO_RULE;

	if (c->site && c->site->in_entry_point)
		return GUEST_STEP_END;

	if (guest_cursor__is_foreign(c) && c->arch->step_program)
		return try_foreign_methods(c, next);
	if (c->frame.user)
		return try_user_methods(c, next);

	if (try_method(c, next, USE_TABLE, c->arch->step_table, &step))
		return step;

	/*
	 * A kernel with tables of its own has no frame pointers, and its DWARF
	 * knows less: nothing of assembly, inline or not.
	 */
	if ((c->use & USE_TABLE) && guest_cursor__has_table(c)) {
		try_method(c, next, USE_CODE, c->arch->step_code, &step);
		return step;
	}

	if (try_method(c, next, USE_LIBDW, guest_libdw__step, &step) ||
	    try_method(c, next, USE_LIBUNWIND, guest_libunwind__step, &step))
		return step;

	if (step == GUEST_STEP_NO_RULE && guest_cursor__frame_kind(c) == GUEST_FRAME_FIRST)
		return GUEST_STEP_END;

	/* Until the call is made, the frame pointer may still be the caller's. */
	if (c->frame.exact && try_method(c, next, USE_CODE, c->arch->step_code, &step))
		return step;

	try_method(c, next, USE_FP, c->arch->step_fp, &step);
	return step;
}

/* Step to the frame outside of @c by the best method short of scanning. */
enum guest_step guest_unwind__step(const struct guest_cursor *c, struct guest_cursor *next)
{
	enum guest_step step = try_methods(c, next);

	/* The frames of a C library's startup are not worth a guess. */
	if ((step != GUEST_STEP_OK || next->frame.guess) && guest_cursor__in_startup(c))
		return GUEST_STEP_END;
	return step;
}

bool guest_unwind__auto_does_better(const struct guest_cursor *c)
{
	struct guest_cursor trial, next;
	enum guest_step step;

	if (c->use == USE_AUTO)
		return false;

	trial = *c;
	trial.use = USE_AUTO;
	step = guest_unwind__step(&trial, &next);
	return step == GUEST_STEP_END || (step == GUEST_STEP_OK && !next.frame.guess);
}

/* The caller of @c is where its table says, though that is not in the copy. */
static bool has_left_copy(const struct guest_cursor *c, enum guest_step step)
{
	struct guest_pe_function f;

	if (step != GUEST_STEP_NO_STACK || c->frame.guess)
		return false;

	if (c->frame.user && c->site &&
	    (c->site->libdw || c->site->go.known || c->site->go.writes_sp))
		return true;
	if (c->site && guest_pe__function(c->image, c->site->addr, &f))
		return true;

	/* What is left of a short copy is the inside of one frame. */
	return c->sample->info->stack_status == PERF_GUEST_STATUS_LIMIT;
}

/* Judge the @step from @c to @next, and try a scan if need be.  Returns whether there is @next. */
static bool judge_step(struct guest_chain *chain, const struct guest_cursor *c,
		       struct guest_cursor *next, enum guest_step step)
{
	enum guest_end end = GUEST_END_START;

	if (step == GUEST_STEP_END || (step == GUEST_STEP_OK && !next->frame.guess)) {
		judge_code(chain, c);
		if (step == GUEST_STEP_END)
			judge(chain, c, GUEST_WHOLE, GUEST_END_START);
		return step == GUEST_STEP_OK;
	}

	if (!chain->verdict[c->frame.user].grade)
		end = guest_cursor__why_stuck(c, next, step);

	if (step != GUEST_STEP_OK && !has_left_copy(c, step))
		try_method(c, next, USE_SCAN,
			   c->use == USE_SCAN ? guest_scan__step : guest_scan__step_checked, &step);

	judge(chain, c, step == GUEST_STEP_OK ? GUEST_GUESSED : GUEST_CUT, end);
	return step == GUEST_STEP_OK;
}

/*
 * Unwind the copy from @c on.  @walk is NULL, or the kernel's walk of frame pointers,
 * which has @c at index @at.  That reaches deeper than a copy, and into other stacks.
 */
void guest_chain__unwind(struct guest_chain *chain, struct guest_cursor *c,
			 const struct ip_callchain *walk, u64 at)
{
	struct guest_cursor spare, *next = &spare;
	struct verdict *verdict = &chain->verdict[c->frame.user];
	u64 walked_fp = frame_pointer(c);
	size_t len;

	guest_cursor__locate(c);
	for (;;) {
		enum guest_step step = guest_unwind__step(c, next);
		bool on_walk = walk && at + 1 < walk->nr && frame_pointer(c) == walked_fp;
		struct guest_cursor *prev = c;

		if (on_walk && (c->use & USE_FP) && step != GUEST_STEP_OK &&
		    step != GUEST_STEP_END &&
		    guest_cursor__frame_kind(c) == GUEST_FRAME_LINKED) {
			guest_chain__add_walked(chain, c, walk, at);
			break;
		}

		chain->has_ended = step == GUEST_STEP_END && c->frame.user;
		/* Go moves its stacks. */
		if (chain->has_ended && !c->sp_is_bound && c->tables && !c->tables->is_go)
			chain->outermost_sp = c->sp;

		if (!judge_step(chain, c, next, step))
			break;

		if (on_walk && next->frame.ip == walk->ips[at + 1] &&
		    frame_pointer(next) != walked_fp) {
			walked_fp = frame_pointer(next);
			at++;
		}

		c = next;
		next = prev;

		if (!c->hidden && !guest_chain__add(chain, c->frame)) {
			judge(chain, prev, GUEST_CUT, GUEST_END_LIMIT);
			break;
		}

		if (c->frame.user && !prev->frame.user) {
			judge(chain, prev, GUEST_WHOLE, GUEST_END_START);
			if (!guest_sample__stack(c->sample, c->sp, &len))
				break;
		}
	}
	chain->status = guest_end__to_status(verdict->end);
}

static bool has_copy(const struct guest_cursor *c)
{
	const struct guest_sample *sample = c->sample;
	u64 sp;

	if (!c->arch || !sample->segments || guest_sample__reg(sample, c->arch->reg_sp, &sp))
		return false;

	/* If the kernel has looked and found no stack, the registers may still tell something. */
	switch (sample->info->stack_status) {
	case PERF_GUEST_STATUS_OK:
	case PERF_GUEST_STATUS_LIMIT:
	case PERF_GUEST_STATUS_UNREADABLE:
	case PERF_GUEST_STATUS_UNMAPPED:
	case PERF_GUEST_STATUS_PRIVILEGE:
		return true;
	default:
		return sample->segments != sample->segments_end;
	}
}

struct claim {
	const struct guest_unwinder	*unwinder;
	const struct guest_fact		*fact;
};

static const struct guest_fact *find_claimed(void *arg, bool user, u64 addr)
{
	const struct claim *claim = arg;

	if (!user && guest_fact__has(claim->fact, addr))
		return claim->fact;
	return claim->unwinder->find(claim->unwinder->arg, user, addr);
}

bool guest_unwind__contradicts(const struct guest_unwinder *unwinder,
			       const struct perf_sample *sample, const struct guest_fact *fact)
{
	struct claim claim = { unwinder, fact };
	struct guest_unwinder trial = *unwinder;
	int budget = GUEST_MAX_STEPS;
	u64 missed = 0;
	struct guest_cursor next, c = {
		.unwinder	= &trial,
		.sample		= &sample->guest,
		.attr		= perf_sample__guest_attr(sample),
		.arch		= unwinder->arch,
		.use		= USE_TABLE | USE_CODE,
		.budget		= &budget,
		.missed		= &missed,
		.word_size	= fact->image->is_64bit ? sizeof(u64) : sizeof(u32),
		.frame		= { .ip = sample->ip, .exact = true },
	};

	if (sample->cpumode != PERF_RECORD_MISC_GUEST_KERNEL || !sample->guest.info ||
	    !guest_fact__has(fact, sample->ip) || !has_copy(&c))
		return false;

	trial.find = find_claimed;
	trial.arg = &claim;
	load_regs(&c);
	guest_cursor__locate(&c);
	return guest_cursor__has_table(&c) && try_methods(&c, &next) == GUEST_STEP_BAD;
}

/* @c has only what does not depend on the frame. */
void guest_chain__find(struct guest_chain *chain, struct guest_cursor *c,
		       const struct perf_sample *sample)
{
	const struct ip_callchain *callchain = sample->callchain;
	const struct perf_guest_info *info = sample->guest.info;
	u64 leaf = callchain ? guest_callchain__host_length(callchain) + 1 : 0;
	bool has_chain = callchain && leaf < callchain->nr &&
			 callchain->ips[leaf] < PERF_CONTEXT_MAX;

	c->frame.exact = true;
	if (!info) {
		c->frame.ip = sample->ip;
		c->frame.user = sample->cpumode == PERF_RECORD_MISC_GUEST_USER;
		if (perf_sample__in_guest(sample))
			guest_chain__add(chain, c->frame);
		return;
	}

	chain->status = info->chain_status;
	c->frame.user = info->mode & PERF_GUEST_MODE_USER;
	c->word_size = info->mode & PERF_GUEST_MODE_64BIT ? sizeof(u64) : sizeof(u32);

	if (has_chain) {
		c->frame.ip = callchain->ips[leaf];
		c->frame.user = callchain->ips[leaf - 1] == PERF_CONTEXT_GUEST_USER;
	} else if (perf_sample__in_guest(sample)) {
		c->frame.ip = sample->ip;
		c->frame.user = sample->cpumode == PERF_RECORD_MISC_GUEST_USER;
		if (!sample->ip && info->chain_status == PERF_GUEST_STATUS_PROTECTED) {
			judge(chain, c, GUEST_CUT, GUEST_END_PROTECTED);
			return;
		}
	} else if (!c->arch || guest_sample__reg(c->sample, c->arch->reg_ip, &c->frame.ip)) {
		return;
	}

	if (!guest_chain__add(chain, c->frame))
		return;

	if (has_copy(c)) {
		/* The chain that perf record has added to is no longer that walk. */
		bool is_walked = has_chain && c->frame.user && !guest_sample__added(c->sample) &&
				 c->attr->guest_user_walk == PERF_GUEST_WALK_FP;

		load_regs(c);
		guest_chain__unwind(chain, c, is_walked ? callchain : NULL, leaf);
		return;
	}

	if (!has_chain && chain->status == PERF_GUEST_STATUS_OK)
		chain->status = PERF_GUEST_STATUS_SKIPPED;

	/* If only a copy was asked for, its status tells why there is none. */
	if (chain->status == PERF_GUEST_STATUS_SKIPPED &&
	    info->stack_status != PERF_GUEST_STATUS_OK)
		chain->status = info->stack_status;

	if (has_chain)
		guest_chain__add_walked(chain, c, callchain, leaf);
	else
		judge(chain, c, GUEST_CUT, guest_end__from_status(chain->status));
}

static void count_chain(struct guest_chain *chain, const struct perf_sample *sample, int max_stack)
{
	const struct perf_guest_info *info = sample->guest.info;

	if (!info)
		return;

	if (sample->time && sample->time != -1ULL && sample->time == chain->time &&
	    sample->evsel == chain->evsel && info->vcpu_id == chain->vcpu_id)
		return;

	chain->time = sample->time;
	chain->evsel = sample->evsel;
	chain->vcpu_id = info->vcpu_id;

	for (int user = 0; user < 2; user++) {
		struct verdict verdict = chain->verdict[user];

		/* Is a frame of this mode left out, ahead of any other flaw? */
		if (verdict.nr >= max_stack && max_stack < chain->nr &&
		    chain->frames[user ? chain->nr - 1 : max_stack].user == user)
			verdict = (struct verdict){ GUEST_CUT, GUEST_END_MAX_STACK, max_stack };

		if (chain->verdict[user].grade)
			chain->tally[user].chains[verdict.grade][verdict.end]++;
	}
}

/* Empty the chain of @unwinder.  NULL without memory. */
struct guest_chain *guest_unwinder__begin(struct guest_unwinder *unwinder)
{
	struct guest_chain *chain = unwinder->chain ?: zalloc(sizeof(*chain));

	unwinder->chain = chain;
	if (chain) {
		chain->nr = 0;
		chain->no_memory = false;
		chain->outermost_sp = 0;
		chain->has_ended = false;
		chain->status = PERF_GUEST_STATUS_SKIPPED;
		memset(chain->verdict, 0, sizeof(chain->verdict));
	}
	return chain;
}

int guest_unwind(struct guest_unwinder *unwinder, const struct perf_sample *sample,
		 int max_stack, const struct guest_frame **frames)
{
	struct guest_chain *chain = guest_unwinder__begin(unwinder);
	int budget = GUEST_MAX_STEPS;
	u64 missed = 0;
	struct guest_cursor c = {
		.unwinder	= unwinder,
		.sample		= &sample->guest,
		.attr		= perf_sample__guest_attr(sample),
		.arch		= unwinder->arch,
		.use		= methods[guest_options.unwind].use,
		.budget		= &budget,
		.missed		= &missed,
	};

	if (!chain)
		return -ENOMEM;

	guest_chain__find(chain, &c, sample);
	guest_chain__use_recorded(chain, sample, c.use == USE_AUTO);
	if (chain->no_memory)
		return -ENOMEM;

	count_chain(chain, sample, max(max_stack, 0));
	*frames = chain->frames;
	return min(chain->nr, max(max_stack, 1));
}

unsigned int guest_unwind__status(struct guest_unwinder *unwinder)
{
	return unwinder->chain->status;
}

size_t guest_unwind__fprintf_summary(struct guest_unwinder *unwinder, const char *prefix,
				     const char *name, FILE *fp)
{
	const struct guest_chain *chain = unwinder->chain;

	if (!chain)
		return 0;
	return guest_tally__fprintf(&chain->tally[0], &chain->tally[1], prefix, name, fp);
}
