// SPDX-License-Identifier: GPL-2.0
/*
 * State the mappings that a recording has for a guest's process, and give each of
 * its frames a symbol.  That comes from the user's files if they have one, and else
 * from the guest's memory; failing both, it is the file and the offset.
 *
 * Each VM has dsos of its own, for its names are only its own claim.
 */
#include <endian.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <linux/kernel.h>

#include "util/dso.h"
#include "util/event.h"
#include "util/guest/core/attr.h"
#include "util/guest/core/printable.h"
#include "util/guest/core/sample.h"
#include "util/guest/image/function.h"
#include "util/guest/image/loader.h"
#include "util/guest/model/space.h"
#include "util/guest/source/origin.h"
#include "util/guest/source/recorded.h"
#include "util/strlist.h"
#include "util/symbol.h"

static bool load_program(struct guest_origin *origin, struct guest_recorded_program *program,
			 u64 base)
{
	struct guest_image *names;

	if (program->names)
		return true;

	names = guest_image__alloc(program->path);
	if (!names)
		return false;

	guest_origin__locate(origin, program, base);
	names->is_program = true;
	names->in_kernel = program->item->form == GUEST_PROGRAM_PE_KERNEL;
	names->is_64bit = !program->code || program->code->is_64bit;
	names->recorded = program;
	if (program->item->has_text_offset)
		names->text_offset = le64toh(program->item->text_offset);
	else if (program->code)
		names->text_offset = program->code->text_offset;
	if (guest_image__create_dso(names, "", program->path) ||
	    ((program->code || program->debug) &&
	     guest_image__use_files(names, program->code, program->debug)))
		guest_image__delete(names);
	else
		program->names = names;
	return program->names;
}

static void state_mapping(struct guest_origin *origin, struct guest_space *space,
			  const struct guest_item_mapping *item)
{
	struct guest_recorded_program *program;
	struct guest_fact fact = {
		.start	= le64toh(item->start),
		.end	= le64toh(item->end),
		.until	= GUEST_FOREVER,
		.basis	= GUEST_BASIS_READ,
	};

	/* A set only grows, but an item may be repeated. */
	if (guest_timeline__find(&space->timeline, fact.start) ||
	    !hashmap__find(&origin->recorded->items.programs, le32toh(item->item.program),
			   &program) ||
	    !load_program(origin, program, fact.start - le64toh(item->offset)))
		return;

	space->has_kernel_code |= program->names->in_kernel;
	origin->has_pe_kernel |= program->names->in_kernel;
	fact.names = program->names;
	fact.image = program->code ?: program->names;
	fact.bias = fact.start - le64toh(item->offset) - program->names->text_offset;
	fact.names_bias = fact.bias;
	guest_origin__state(origin, &space->timeline, &fact);
}

static bool name_from_file(const struct guest_image *file, u64 addr, struct guest_function *f)
{
	return file && guest_image__function(file, addr, f) && *f->name;
}

/* Set the extent of @f as offsets, and its name if there is any. */
static void find_function(const struct guest_recorded_program *program, u64 offset,
			  struct guest_function *f)
{
	const struct guest_recorded_function *recorded;
	u64 text_offset = program->names->text_offset;
	char *demangled;

	if (name_from_file(program->debug, offset + text_offset, f) ||
	    name_from_file(program->code, offset + text_offset, f)) {
		f->start -= text_offset;
		f->end -= text_offset;
		return;
	}

	recorded = guest_recorded_program__function(program, offset);
	if (!recorded && program->code &&
	    guest_image__extent(program->code, offset + text_offset, &f->start, &f->end)) {
		f->start -= text_offset;
		f->end -= text_offset;
	} else {
		f->start = recorded ? recorded->start : offset;
		f->end = recorded ? recorded->end : offset + 1;
	}
	demangled = recorded ? dso__demangle_sym(program->names->dso, 0, recorded->name) : NULL;
	scnprintf(f->name, sizeof(f->name), "%s", demangled ?: recorded ? recorded->name : "");
	guest__printable(f->name);
	free(demangled);
}

/* Histograms hold the symbols that there are, so a new one takes what they leave. */
static void clip(struct dso *dso, u64 offset, struct guest_function *f)
{
	const struct rb_node *node = dso__symbols(dso)->rb_root.rb_node;

	while (node) {
		const struct symbol *sym = rb_entry(node, struct symbol, rb_node);

		if (offset < sym->start)
			f->end = min(f->end, sym->start);
		else
			f->start = max(f->start, sym->end);
		node = offset < sym->start ? node->rb_left : node->rb_right;
	}
}

static void name_by_offset(const struct guest_image *names, struct guest_function *f)
{
	const char *name = dso__short_name(names->dso);

	name += strlen(names->in_kernel ? "[guest." : GUEST_USER_PREFIX);
	scnprintf(f->name, sizeof(f->name), "%.*s+%#" PRIx64,
		  (int)strlen(name) - names->in_kernel, name, f->start);
}

/* Returns false if the frame would get the name of code that came after @time. */
static bool name_frame(struct guest_origin *origin, u64 addr, u64 time)
{
	const struct guest_fact *fact = guest_vm__find(origin->vm, /*user=*/true, addr);
	struct guest_recorded_program *program = fact && fact->names ? fact->names->recorded : NULL;
	const struct guest_recorded_function *recorded;
	struct guest_function f;
	struct symbol *sym;
	bool is_generated;
	struct dso *dso;
	u64 offset;

	if (!program)
		return true;

	dso = program->names->dso;
	offset = addr - fact->bias - program->names->text_offset;
	is_generated = program->item->form == GUEST_PROGRAM_GENERATED;
	recorded = is_generated ? guest_recorded_program__function(program, offset) : NULL;
	if (recorded && recorded->since > time)
		return !dso__find_symbol_nocache(dso, offset);
	if (offset == ULLONG_MAX || dso__find_symbol_nocache(dso, offset))
		return true;

	find_function(program, offset, &f);
	if (!*f.name && is_generated)
		return true;

	clip(dso, offset, &f);
	if (!*f.name) {
		guest_recorded_program__describe(program, f.name, sizeof(f.name));
		if (strcmp(program->path, GUEST_VDSO_NAME))
			strlist__add(origin->nameless, f.name);
		name_by_offset(program->names, &f);
	}

	sym = symbol__new(f.start, f.end - f.start, STB_GLOBAL, STT_FUNC, f.name);
	if (sym)
		dso__insert_symbol(dso, sym);
	return true;
}

/* Where a raw copy leads is known only by unwinding it. */
static bool name_copy(struct guest_origin *origin, const struct perf_sample *sample)
{
	struct guest_vm *vm = origin->vm;
	const struct guest_frame *frames;
	bool ok = true;
	int nr;

	origin->unwinder.arch = vm->unwinder.arch;
	origin->unwinder.find = vm->unwinder.find;
	origin->unwinder.arg = vm;
	origin->unwinder.kernel = vm->timeline.kernel;
	nr = guest_unwind(&origin->unwinder, sample, GUEST_MAX_FRAMES, &frames);
	for (int i = 0; i < nr; i++) {
		if (frames[i].user || vm->space->has_kernel_code)
			ok &= name_frame(origin, frames[i].ip - !frames[i].exact, sample->time);
	}
	return ok;
}

static bool name_chain(struct guest_origin *origin, const struct perf_sample *sample)
{
	const struct ip_callchain *chain = sample->callchain;
	bool exact = true, ok = true;

	for (u64 i = guest_callchain__before_user(chain) + 1; i < chain->nr; i++) {
		if (chain->ips[i] < PERF_CONTEXT_MAX)
			ok &= name_frame(origin, chain->ips[i] - !exact, sample->time);
		exact = chain->ips[i] == PERF_CONTEXT_GUEST ||
			(exact && chain->ips[i] >= PERF_CONTEXT_MAX);
	}
	return ok;
}

static bool name_frames(struct guest_origin *origin, const struct perf_sample *sample)
{
	const struct guest_task *task = guest_sample__task(&sample->guest);

	if ((task ? sample->cpumode == PERF_RECORD_MISC_GUEST_USER :
	     perf_sample__in_guest(sample)) &&
	    !name_frame(origin, sample->ip, sample->time))
		return false;
	if (!sample->callchain)
		return true;

	return task && task->grade &&
	       !(perf_sample__guest_attr(sample)->guest_flags & PERF_GUEST_USER_STACK) ?
	       name_chain(origin, sample) : name_copy(origin, sample);
}

struct guest_space *guest_origin__state_set(struct guest_origin *origin,
					    const struct perf_sample *sample)
{
	const struct guest_task *task = guest_sample__added(&sample->guest);
	struct guest_vm *vm = origin->vm;
	struct guest_recorded_set *set;

	if (!task || !vm->space->timeline.filler ||
	    !hashmap__find(&origin->recorded->items.sets, le32toh(task->maps), &set))
		return NULL;

	set->space = set->space ?: guest_space__new_set(vm->space);
	if (!set->space)
		return NULL;

	for (size_t at = 0; at < set->pending.len; at += sizeof(struct guest_item_mapping))
		state_mapping(origin, set->space, (const void *)set->pending.buf + at);
	strbuf_release(&set->pending);
	return set->space;
}

void guest_origin__name_frames(struct guest_origin *origin, struct guest_space *set,
			       const struct perf_sample *sample)
{
	struct guest_space *nameless = origin->vm->space;

	origin->vm->space = set;

	/* That takes samples that are out of order, as in perf top. */
	if (!name_frames(origin, sample))
		origin->vm->space = nameless;
}
