// SPDX-License-Identifier: GPL-2.0
/*
 * Keep the maps of a guest's address space in step with its samples.
 *
 * The host sees no mmap, exec or exit, and the page tables of a process that
 * has ended soon serve another.  So a file is mapped when a frame first needs
 * it, and stays only for as long as each sample agrees with it.
 */
#include "process.h"

#include <inttypes.h>
#include <stdlib.h>
#include <linux/kernel.h>
#include <linux/log2.h>
#include <linux/zalloc.h>
#include "../debug.h"
#include "../event.h"
#include "../hashmap.h"
#include "../map.h"
#include "../maps.h"
#include "../thread.h"
#include "evidence.h"
#include "image.h"
#include "pool.h"
#include "program.h"
#include "sample.h"
#include "space.h"
#include "unwind.h"
#include "vm.h"

#define NR_RECENT	32
#define MAX_PAGES	(1U << 14)

/* Bound the time spent on code that no file explains.  The unit is a place tried. */
#define FIRST_CREDIT	(1 << 18)
#define SAMPLE_CREDIT	32
#define LOOK_AHEAD_COST	4

struct mapped {
	struct list_head	node;
	struct guest_object	object;
};

struct guest_process {
	struct guest_space	*space;
	struct list_head	mapped;
	/* Of the current sample. */
	u64			clues[GUEST_SAMPLE_CLUES];
	size_t			nr_clues;
	/* The latest IPs, for when there is nothing to look ahead at. */
	u64			recent[NR_RECENT];
	unsigned int		nr_ips;
	/* How often each page without a file has been asked for. */
	struct hashmap		asked;
	s64			credit;
	bool			warned;
};

/* The IP in user mode, and then what may be return addresses. */
static size_t user_clues(struct guest_vm *vm, const struct perf_sample *sample, u64 *addrs)
{
	const struct ip_callchain *chain = sample->callchain;
	struct guest_user_state user;
	u64 context = 0, word;
	size_t nr = 0;

	for (u64 i = 0; chain && i < chain->nr && nr < GUEST_SAMPLE_CLUES; i++) {
		if (chain->ips[i] >= PERF_CONTEXT_MAX)
			context = chain->ips[i];
		else if (context == PERF_CONTEXT_GUEST_USER)
			addrs[nr++] = chain->ips[i];
	}
	if (!nr && sample->cpumode == PERF_RECORD_MISC_GUEST_USER)
		addrs[nr++] = sample->ip;

	if (!guest_unwind__user_state(vm, sample, &user))
		return nr;
	if (!nr)
		addrs[nr++] = user.ip;

	while (nr < GUEST_SAMPLE_CLUES &&
	       !guest_sample__read_word(&sample->guest, user.sp, user.word_size, &word)) {
		/* Pointers to data are the great majority, and most are aligned. */
		if (word % user.word_size && guest_program__may_be_code(word))
			addrs[nr++] = word;
		user.sp += user.word_size;
	}
	return nr;
}

static bool add_if_in_space(struct guest_evidence *ev, const struct perf_sample *sample,
			    const void *data)
{
	const struct guest_space *space = data;
	u64 addrs[GUEST_SAMPLE_CLUES];
	size_t nr = guest_space__has(space, sample) ? user_clues(space->vm, sample, addrs) : 0;

	if (nr)
		guest_evidence__add(ev, addrs, nr);
	return nr;
}

static void mapped__delete(struct mapped *mapped)
{
	map__put(mapped->object.map);
	list_del(&mapped->node);
	free(mapped);
}

/* Start afresh, or the gaps between the files would pile up as maps. */
static void unmap(struct guest_process *process, struct mapped *mapped)
{
	struct maps *maps = thread__maps(process->space->thread);

	mapped__delete(mapped);
	hashmap__clear(&process->asked);

	maps__fixup_overlap_and_insert(maps, process->space->unknown);
	list_for_each_entry(mapped, &process->mapped, node)
		maps__fixup_overlap_and_insert(maps, mapped->object.map);
}

static const struct guest_object *map_file(struct guest_process *process,
					   const struct guest_place *place)
{
	struct guest_space *space = process->space;
	struct guest_image *image = place->image;
	struct mapped *mapped, *next;
	struct guest_object object = {
		.image = image,
		.start = image->start + place->bias,
		.end = image->end + place->bias,
		.bias = place->bias,
	};

	/* These are left over from an earlier process. */
	list_for_each_entry_safe(mapped, next, &process->mapped, node) {
		if (mapped->object.image == image ||
		    (mapped->object.start < object.end && object.start < mapped->object.end))
			unmap(process, mapped);
	}

	guest_vm__use_image(space->vm, image);
	object.map = guest_image__map(image, place->bias);
	mapped = malloc(sizeof(*mapped));
	if (!mapped || !object.map ||
	    maps__fixup_overlap_and_insert(thread__maps(space->thread), object.map)) {
		map__put(object.map);
		free(mapped);
		return NULL;
	}

	pr_debug("guest: address space %#" PRIx64 " of VM %s has %s@%#" PRIx64 "\n",
		 space->root, space->vm->name, image->name, guest_place__address(place));
	guest_place__use(place);
	mapped->object = object;
	list_add(&mapped->node, &process->mapped);
	return &mapped->object;
}

static void warn_ambiguous(struct guest_process *process, const struct guest_search *s)
{
	guest_place__use(&s->best);
	guest_place__use(&s->second);
	if (process->warned)
		return;
	process->warned = true;

	pr_warning("Address space %#" PRIx64 " of VM %s is ambiguous: both %s@%#" PRIx64
		   " and %s@%#" PRIx64 " fit its samples, so neither names them.\n"
		   "Give only the right one, with its address, or record with --guest-call-graph=auto,user=dwarf.\n",
		   process->space->root, process->space->vm->name,
		   s->best.image->name, guest_place__address(&s->best),
		   s->second.image->name, guest_place__address(&s->second));
}

/* The farther a sample is from this one, the likelier it is of another process. */
static const struct guest_object *identify(struct guest_process *process, u64 addr)
{
	static const unsigned int distances[] = { 0, 16, GUEST_EVIDENCE_SAMPLES };
	struct guest_vm *vm = process->space->vm;
	struct guest_evidence ev = {};
	struct guest_search s = {
		.vm		= vm,
		.evidence	= &ev,
		.addr		= addr,
		.is_ip		= process->nr_clues && process->clues[0] == addr,
		.credit		= &process->credit,
	};
	enum guest_verdict verdict;
	size_t i = 0;

	guest_evidence__add(&ev, process->clues, process->nr_clues);
	while ((verdict = guest_search__run(&s)) > GUEST_VERDICT_NONE &&
	       verdict < GUEST_VERDICT_SURE && ++i < ARRAY_SIZE(distances)) {
		if (process->credit <= 0) {
			verdict = GUEST_VERDICT_NONE;
			break;
		}
		process->credit -= distances[i] * LOOK_AHEAD_COST;
		guest_evidence__add_queued(&ev, machines__session(vm->machine.machines),
					   distances[i], add_if_in_space, process->space);
		if (distances[i] < GUEST_EVIDENCE_SAMPLES)
			continue;
		for (size_t n = 0; n < min_t(size_t, process->nr_ips, NR_RECENT); n++)
			guest_evidence__add(&ev, &process->recent[n], 1);
	}
	guest_evidence__clear(&ev);

	if (verdict == GUEST_VERDICT_AMBIGUOUS)
		warn_ambiguous(process, &s);
	return verdict >= GUEST_VERDICT_LIKELY ? map_file(process, &s.best) : NULL;
}

/* Tries get rarer, so that a hopeless case costs little. */
static bool try_is_due(struct guest_process *process, u64 addr)
{
	long page = addr / GUEST_PROGRAM_PAGE, count = 0;

	if (!hashmap__find(&process->asked, page, &count) &&
	    hashmap__size(&process->asked) == MAX_PAGES)
		hashmap__clear(&process->asked);

	return !hashmap__set(&process->asked, page, ++count, NULL, NULL) && is_power_of_2(count);
}

const struct guest_object *guest_process__find_object(struct guest_process *process, u64 addr)
{
	struct mapped *mapped;

	if (!process || !guest_program__may_be_code(addr))
		return NULL;

	list_for_each_entry(mapped, &process->mapped, node) {
		if (addr >= mapped->object.start && addr < mapped->object.end)
			return &mapped->object;
	}
	return try_is_due(process, addr) ? identify(process, addr) : NULL;
}

static size_t page_hash(long key, void *ctx __maybe_unused)
{
	return key;
}

static bool page_equal(long a, long b, void *ctx __maybe_unused)
{
	return a == b;
}

static struct guest_process *guest_process__new(struct guest_space *space)
{
	struct guest_process *process = zalloc(sizeof(*process));

	if (process) {
		process->space = space;
		process->credit = FIRST_CREDIT;
		INIT_LIST_HEAD(&process->mapped);
		hashmap__init(&process->asked, page_hash, page_equal, NULL);
	}
	return process;
}

void guest_space__update_process(struct guest_space *space, const struct perf_sample *sample)
{
	struct guest_process *process;
	struct mapped *mapped, *next;

	if (!space->process && space->unknown && guest_programs__given())
		space->process = guest_process__new(space);

	process = space->process;
	space->vm->process = process;
	if (!process)
		return;

	process->nr_clues = user_clues(space->vm, sample, process->clues);
	if (!process->nr_clues)
		return;

	list_for_each_entry_safe(mapped, next, &process->mapped, node) {
		if (guest_program__refuted(&mapped->object, process->clues, process->nr_clues)) {
			unmap(process, mapped);
			process->nr_ips = 0;
		}
	}

	process->credit = min_t(s64, process->credit + SAMPLE_CREDIT, FIRST_CREDIT);
	process->recent[process->nr_ips++ % NR_RECENT] = process->clues[0];
	guest_process__find_object(process, process->clues[0]);
}

void guest_process__delete(struct guest_process *process)
{
	struct mapped *mapped, *next;

	if (!process)
		return;

	if (process->space->vm->process == process)
		process->space->vm->process = NULL;
	list_for_each_entry_safe(mapped, next, &process->mapped, node)
		mapped__delete(mapped);
	hashmap__clear(&process->asked);
	free(process);
}
