// SPDX-License-Identifier: GPL-2.0
/*
 * Cut a walk of frame pointers where it has run into data.  In code that keeps
 * none, the register points at anything, and the word next to that is a "frame".
 */
#include <elf.h>
#include <string.h>
#include <linux/bitops.h>
#include <linux/kernel.h>

#include "util/event.h"
#include "util/evsel.h"
#include "util/guest/arch/arm64.h"
#include "util/guest/core/sample.h"
#include "util/guest/record/record.h"
#include "util/guest/record/zero.h"
#include "util/guest/unwind/unwind.h"

/* The frames of one mode.  The first is the IP, and so beyond doubt. */
struct walk {
	const struct perf_guest_info	*info;
	const u64			*ips;
	u64				nr;
	bool				is_arm64;
};

/* Code comes in clusters, and data is unlikely to fall into one. */
static bool has_neighbor_within(const struct walk *w, u64 ip, u64 reach)
{
	for (u64 i = 0; i < w->nr; i++) {
		if ((!i || w->ips[i] != ip) && guest_word__is_near(ip, w->ips[i], reach))
			return true;
	}
	return false;
}

/* A cluster of images can span 1G.  Below 4G that reach would be no test at all. */
static bool has_neighbor(const struct walk *w, u64 ip)
{
	return has_neighbor_within(w, ip, ip >> 32 ? SZ_1G : SZ_16M);
}

static bool may_be_code(const struct walk *w, u64 ip)
{
	return guest_word__is_address(ip) && !(w->is_arm64 && ip % ARM64_INSN_SIZE) &&
	       (ip >= GUEST_LOWEST_CODE || w->ips[0] < GUEST_LOWEST_CODE);
}

/* Some code does read as text.  With three characters, that of any program at a fixed address. */
static bool is_text(const struct walk *w, u64 i)
{
	return guest_word__strlen(w->ips[i]) > 3 && !has_neighbor(w, w->ips[i]) &&
	       !(i + 1 < w->nr && has_neighbor(w, w->ips[i + 1]));
}

/* Even with only 39 bits of address, libraries are in the upper half. */
#define LIBRARY_SHIFT	38

/*
 * A frame is borne out by those that follow it, so the last needs more.  Alone, it
 * has to be as high up as a library: any word is an address if it is that short,
 * or once a signature is stripped from it.
 */
static bool may_be_last(const struct walk *w, u64 ip, bool was_stripped)
{
	return (ip >> LIBRARY_SHIFT && !was_stripped && !guest_word__strlen(ip)) ||
	       has_neighbor(w, ip);
}

static void trim(struct walk *w)
{
	u8 status = w->info->chain_status;

	/*
	 * The end of a string, whose beginning was taken for the next frame pointer.
	 * Within 64K of a frame, just its first two characters could be data.
	 */
	if (w->nr > 1 && guest_word__strlen(w->ips[w->nr - 1]) &&
	    (status == PERF_GUEST_STATUS_UNMAPPED || status == PERF_GUEST_STATUS_BAD_FRAME) &&
	    !has_neighbor_within(w, w->ips[w->nr - 1], SZ_64K))
		w->nr--;

	for (u64 i = 1; i < w->nr; i++) {
		if (!may_be_code(w, w->ips[i]) || is_text(w, i))
			w->nr = i;
	}

	while (w->nr > 1 && !may_be_last(w, w->ips[w->nr - 1], w->info->pac_mask))
		w->nr--;
}

/* A function that has saved its link register may use it for anything. */
static u64 filter_lr(const struct walk *w, const struct guest_sample *guest, u64 lr)
{
	u64 ip = guest_sample__return_address(guest, lr);

	if (guest_word__strlen(ip) && !has_neighbor_within(w, ip, SZ_1M))
		return 0;

	return may_be_code(w, ip) && may_be_last(w, ip, ip != lr) ? ip : 0;
}

void guest_sample__trim_chain(const struct perf_sample *sample, const union perf_event *event,
			      union perf_event *copy, const struct guest_call_graph *cg,
			      u16 e_machine)
{
	ptrdiff_t to_copy = (void *)copy - (const void *)event;
	const struct guest_sample *guest = &sample->guest;
	const struct ip_callchain *chain = sample->callchain;
	struct walk w = { .info = guest->info, .is_arm64 = e_machine == EM_AARCH64 };
	const struct perf_event_attr *attr = &sample->evsel->core.attr;
	u64 leaf, walked, lr, none = 0;
	struct ip_callchain *trimmed;
	struct perf_guest_info *info;
	void *end;
	bool user;

	if (!w.info || !chain)
		return;

	user = w.info->mode & PERF_GUEST_MODE_USER;
	if (guest_call_graph__is_raw(cg, user) || guest->nr_segments)
		return;

	/* A walk of the kernel's frames may end with a context and the IP of user mode. */
	leaf = guest_callchain__host_length(chain) + 1;
	w.ips = leaf < chain->nr ? &chain->ips[leaf] : &none;
	while (leaf + w.nr < chain->nr && w.ips[w.nr] < PERF_CONTEXT_MAX)
		w.nr++;

	walked = w.nr;
	if ((user ? attr->guest_user_walk : attr->guest_kernel_walk) == PERF_GUEST_WALK_FP)
		trim(&w);

	if (w.is_arm64 && !guest_sample__reg(guest, GUEST_ARM64_REG_LR, &lr)) {
		u64 *regs = (void *)guest->regs + to_copy;

		regs[hweight64(guest->regs_mask & (BIT_ULL(GUEST_ARM64_REG_LR) - 1))] =
			filter_lr(&w, guest, lr);
	}

	if (w.nr == walked)
		return;

	info = (void *)w.info + to_copy;
	info->chain_status = PERF_GUEST_STATUS_BAD_FRAME;

	trimmed = (void *)chain + to_copy;
	trimmed->nr = leaf + w.nr;
	end = &trimmed->ips[chain->nr];
	memmove(&trimmed->ips[trimmed->nr], end, (void *)copy + copy->header.size - end);
	copy->header.size -= (chain->nr - trimmed->nr) * sizeof(u64);
}
