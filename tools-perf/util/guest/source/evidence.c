// SPDX-License-Identifier: GPL-2.0
/*
 * A guest does not say what it runs, or where.  Collect the addresses in its
 * samples that may be code, for match.c to hold against each image.
 */
#include "util/guest/source/evidence.h"

#include <stdlib.h>
#include <linux/err.h>
#include <linux/kernel.h>
#include <linux/sizes.h>
#include <linux/unaligned.h>
#include <linux/zalloc.h>
#include "util/event.h"
#include "util/evlist.h"
#include "util/guest/core/attr.h"
#include "util/guest/core/hash.h"
#include "util/guest/core/sample.h"
#include "util/hashmap.h"
#include "util/session.h"

#define MAX_CLUES	4096
/* Fewer clues than this can be a walk of frame pointers that are none. */
#define MIN_DEPTH	4
/* Events to look ahead at, of any VM. */
#define MAX_LOOK_AHEAD	32768

bool guest_sample__boot_id(const struct perf_sample *sample, struct guest_boot_id *id)
{
	const struct perf_guest_info *info = sample->guest.info;

	*id = (struct guest_boot_id) {};
	if (!info)
		return sample->cpumode == PERF_RECORD_MISC_GUEST_KERNEL;

	if (info->mode & PERF_GUEST_MODE_USER || !guest_info__has_state(info))
		return false;

	id->bits = info->mode & PERF_GUEST_MODE_64BIT ? 64 : 32;
	id->entry = info->entry;
	id->entry_kind = info->entry ? info->entry_kind : PERF_GUEST_ENTRY_NONE;
	return true;
}

/* Code calls code nearby; most of a stack points elsewhere. */
static bool is_near(u64 addr, u64 ip, size_t word)
{
	u64 reach = word == 8 ? 1ULL << 31 : 1ULL << 29;

	return addr - ip + reach < 2 * reach;
}

#define ARM64_REG_FP	29

static bool near_vectors(const struct guest_sample *guest, u64 addr)
{
	return addr - guest->info->entry + SZ_16K < SZ_32K;
}

/*
 * arm64 Linux always has frame records.  But for the caller of its entry code,
 * which is near the vectors, they have nothing but return addresses.
 */
static size_t arm64_clues(const struct guest_sample *guest, u64 *addrs, size_t nr)
{
	bool in_entry_code = near_vectors(guest, addrs[0]);
	size_t kept = 1;
	u64 fp, lr;

	if (nr == 1 && !guest_sample__reg(guest, ARM64_REG_FP, &fp)) {
		while (nr < GUEST_SAMPLE_CLUES && !guest_sample__read_word(guest, fp + 8, 8, &lr)) {
			u64 record = fp;

			if (lr)
				addrs[nr++] = guest_sample__return_address(guest, lr);
			/* The empty record of an exception has x29 this far below it. */
			if (guest_sample__read_word(guest, lr ? fp : fp - 64, 8, &fp) ||
			    (!lr && fp <= record))
				break;
		}
	}

	for (size_t i = 1; i < nr; i++) {
		if (!in_entry_code)
			addrs[kept++] = addrs[i];
		in_entry_code = near_vectors(guest, addrs[i]);
	}
	return kept;
}

size_t guest_sample__clues(const struct perf_sample *sample, u64 *addrs)
{
	const struct ip_callchain *chain = sample->callchain;
	const struct guest_sample *guest = &sample->guest;
	const struct perf_guest_segment *seg;
	size_t nr = 0, word;
	u64 context = 0;

	for (u64 i = 0; chain && i < chain->nr && nr < GUEST_SAMPLE_CLUES; i++) {
		if (chain->ips[i] >= PERF_CONTEXT_MAX)
			context = chain->ips[i];
		else if (context == PERF_CONTEXT_GUEST_KERNEL)
			addrs[nr++] = chain->ips[i];
	}
	if (!nr && perf_sample__in_guest(sample))
		addrs[nr++] = sample->ip;
	if (!nr || !guest->info)
		return nr;

	if (guest->info->entry_kind == PERF_GUEST_ENTRY_ARM64_VBAR)
		return arm64_clues(guest, addrs, nr);

	word = guest->info->mode & PERF_GUEST_MODE_64BIT ? 8 : 4;
	guest_sample__for_each_segment(guest, seg) {
		const u8 *data = guest_segment__data(seg);

		for (u64 at = 0; at + word <= seg->valid && nr < GUEST_SAMPLE_CLUES; at += word) {
			u64 addr = word == 8 ? get_unaligned_le64(data + at) :
					       get_unaligned_le32(data + at);

			addr = guest_sample__return_address(guest, addr);
			if (addr && is_near(addr, addrs[0], word))
				addrs[nr++] = addr;
		}
	}
	return nr;
}

void guest_evidence__add(struct guest_evidence *ev, const u64 *addrs, size_t nr)
{
	if (!ev->clues) {
		ev->seen = hashmap__new(guest_number__hash, guest_number__equal, NULL);
		if (IS_ERR(ev->seen)) {
			ev->seen = NULL;
			return;
		}
		ev->clues = calloc(MAX_CLUES, sizeof(*ev->clues));
		if (!ev->clues) {
			guest_evidence__clear(ev);
			return;
		}
	}

	ev->nr_samples++;
	for (size_t i = 0; i < nr && ev->nr < MAX_CLUES; i++) {
		long index;

		if (ev->end && (addrs[i] < ev->start || addrs[i] >= ev->end))
			continue;
		if (hashmap__find(ev->seen, addrs[i], &index))
			ev->clues[index].count++;
		else if (!hashmap__add(ev->seen, addrs[i], ev->nr))
			ev->clues[ev->nr++] = (struct guest_clue) { addrs[i], i == 0, 1 };
	}
}

void guest_evidence__add_sample(struct guest_evidence *ev, const struct perf_sample *sample)
{
	const struct perf_guest_info *info = sample->guest.info;
	u64 addrs[GUEST_SAMPLE_CLUES];
	size_t nr = guest_sample__clues(sample, addrs);

	guest_evidence__add(ev, addrs, nr);
	if (sample->guest.nr_segments ||
	    perf_sample__guest_attr(sample)->guest_kernel_walk == PERF_GUEST_WALK_SCAN)
		ev->has_stack_words = true;
	if (nr >= MIN_DEPTH && ev->nr < MAX_CLUES && info &&
	    info->chain_status != PERF_GUEST_STATUS_LIMIT &&
	    info->stack_status != PERF_GUEST_STATUS_LIMIT)
		ev->nr_deep++;
}

static bool same_boot(const struct perf_sample *a, const struct perf_sample *b)
{
	struct guest_boot_id id_a, id_b;

	return a->pid == b->pid &&
	       guest_sample__vm_id(&a->guest) == guest_sample__vm_id(&b->guest) &&
	       guest_sample__boot_id(a, &id_a) && guest_sample__boot_id(b, &id_b) &&
	       guest_boot_id__equal(&id_a, &id_b);
}

/*
 * The first sample has to be named as well as the last, but may hold too little
 * to go by.  The queue that sorts events by time has those that follow it, even
 * if they come from a pipe or were compressed.
 */
void guest_evidence__add_queued(struct guest_evidence *ev, struct perf_session *session,
				unsigned int nr, guest_evidence_fn *add, const void *data)
{
	unsigned int budget = MAX_LOOK_AHEAD;
	struct guest_stack_buffer stack;
	struct ordered_event *pos;

	/* Parsing swaps in place, so it must happen only once. */
	if (!session || !session->evlist || session->header.needs_swap)
		return;

	list_for_each_entry(pos, &session->ordered_events.events, list) {
		struct perf_sample next;

		if (!nr || !budget-- || ev->nr == MAX_CLUES)
			break;
		if (pos->event->header.type != PERF_RECORD_SAMPLE)
			continue;

		if (!evlist__parse_sample(session->evlist, pos->event, &next)) {
			guest_sample__unpack(&next.guest, &stack);
			nr -= add(ev, &next, data);
		}
		perf_sample__exit(&next);
	}
}

static bool add_if_same_boot(struct guest_evidence *ev, const struct perf_sample *sample,
			     const void *first)
{
	if (!same_boot(first, sample))
		return false;

	guest_evidence__add_sample(ev, sample);
	return true;
}

void guest_evidence__look_ahead(struct guest_evidence *ev, struct perf_session *session,
				const struct perf_sample *sample, unsigned int nr)
{
	guest_evidence__add_queued(ev, session, nr, add_if_same_boot, sample);
}

bool guest_evidence__due(struct guest_evidence *ev)
{
	if (ev->clock < ev->next_try)
		return false;

	ev->tries++;
	ev->next_try = ev->clock + (u64)ev->tries * ev->tries;
	return true;
}

void guest_evidence__clear(struct guest_evidence *ev)
{
	hashmap__free(ev->seen);
	ev->seen = NULL;
	zfree(&ev->clues);
	ev->nr = 0;
	ev->nr_samples = 0;
	ev->nr_deep = 0;
	ev->has_stack_words = false;
}
