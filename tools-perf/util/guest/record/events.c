// SPDX-License-Identifier: GPL-2.0
/*
 * Setting up events to sample guests, and saying why if they can't: nothing
 * here costs the user guest frames without a word.
 */
#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <api/fs/fs.h>
#include <linux/bits.h>
#include <linux/compiler.h>
#include <linux/limits.h>
#include <linux/perf_event.h>

#include "../../../../arch/x86/include/uapi/asm/perf_regs.h"
#include "dwarf-regs.h"
#include "perf-sys.h"
#include "util/callchain.h"
#include "util/cgroup.h"
#include "util/debug.h"
#include "util/event.h"
#include "util/evlist.h"
#include "util/evsel.h"
#include "util/guest/core/arch.h"
#include "util/guest/core/sample.h"
#include "util/guest/record/edit.h"
#include "util/guest/record/record.h"
#include "util/guest/record/zero.h"
#include "util/parse-events.h"
#include "util/perf_regs.h"
#include "util/pmu.h"
#include "util/pmus.h"
#include "util/record.h"
#include "util/util.h"

#define ARM64_REG_VG	46

const char *guest_record_only_event;

/* Returns 0 if the kernel would let us sample ourselves with @attr, or its errno. */
static int probe(struct perf_event_attr attr)
{
	int fd;

	attr.size = sizeof(attr);
	attr.disabled = 1;
	attr.sample_period = 1000000;

	fd = sys_perf_event_open(&attr, /*pid=*/0, /*cpu=*/-1, /*group_fd=*/-1,
				 PERF_FLAG_FD_CLOEXEC);
	if (fd < 0)
		return errno;

	close(fd);
	return 0;
}

static const struct perf_event_attr clock_attr = {
	.type		= PERF_TYPE_SOFTWARE,
	.config		= PERF_COUNT_SW_CPU_CLOCK,
	.exclude_kernel	= 1,
};

/*
 * A guest with a mediated PMU owns the counters.  An event that includes guests
 * can't be opened while such a VM exists, and keeps one from starting.
 */
bool guest_pmu_is_mediated(void)
{
	bool intel = false, amd = false;

	sysfs__read_bool("module/kvm_intel/parameters/enable_mediated_pmu", &intel);
	sysfs__read_bool("module/kvm_amd/parameters/enable_mediated_pmu", &amd);
	return intel || amd;
}

/* What is unwound from a copy afterwards needs no walk in the interrupt. */
static u8 walk_for(enum guest_method method)
{
	if (method == GUEST_METHOD_FP)
		return PERF_GUEST_WALK_FP;
	return method == GUEST_METHOD_SCAN ? PERF_GUEST_WALK_SCAN : PERF_GUEST_WALK_LEAF;
}

/* A leaf of arm64 has its caller in a register, and not in the chain. */
static void attr__add_link_register(struct perf_event_attr *attr)
{
	struct perf_event_attr test = clock_attr;

	test.sample_type = PERF_SAMPLE_REGS_GUEST;
	test.sample_regs_guest = BIT_ULL(GUEST_ARM64_REG_LR);
	if (EM_HOST == EM_AARCH64 && !probe(test)) {
		attr->sample_type |= test.sample_type;
		attr->sample_regs_guest = test.sample_regs_guest;
	}
}

/* No unwinder needs these.  On VMX, reading them traps if the host is itself a guest. */
static u64 unused_regs(const struct guest_call_graph *cg)
{
	/* Those below x29 hold no frame, and would take a quarter of a sample. */
	if (EM_HOST == EM_AARCH64 && cg->kernel != GUEST_METHOD_DWARF &&
	    cg->user != GUEST_METHOD_DWARF)
		return BIT_ULL(ARM64_REG_VG) | GENMASK_ULL(GUEST_ARM64_REG_LR - 2, 0);
	if (EM_HOST == EM_AARCH64)
		return BIT_ULL(ARM64_REG_VG);

	return BIT_ULL(PERF_REG_X86_FLAGS) | BIT_ULL(PERF_REG_X86_CS) | BIT_ULL(PERF_REG_X86_SS);
}

static void attr__set_guest(struct perf_event_attr *attr, const struct guest_call_graph *cg)
{
	bool kernel = guest_call_graph__copies_kernel(cg) && !attr->exclude_callchain_kernel;
	bool user = guest_call_graph__copies_user(cg) && !attr->exclude_callchain_user;

	/* Any one bit brings the VM's id and the entry point that tells the slide. */
	if (!(attr->sample_type & PERF_SAMPLE_CALLCHAIN)) {
		attr->sample_type |= PERF_SAMPLE_REGS_GUEST;
		attr->sample_regs_guest = BIT_ULL(perf_arch_reg_ip(EM_HOST));
		return;
	}

	attr->sample_type |= PERF_SAMPLE_CALLCHAIN_GUEST;
	attr->guest_kernel_walk = walk_for(cg->kernel);
	/* A walk goes on where a copy ends, and stands in for one that comes too late. */
	attr->guest_user_walk = walk_for(cg->user == GUEST_METHOD_AUTO || user ? GUEST_METHOD_FP :
										 cg->user);
	attr->guest_stack_align = cg->stack_align;
	attr->guest_max_stacks = cg->max_stacks;
	attr->guest_text_start = cg->text_start;
	attr->guest_text_end = cg->text_end;

	if (!kernel && !user) {
		if (attr->guest_kernel_walk == PERF_GUEST_WALK_FP ||
		    attr->guest_user_walk == PERF_GUEST_WALK_FP)
			attr__add_link_register(attr);
		return;
	}

	attr->sample_type |= PERF_SAMPLE_REGS_GUEST | PERF_SAMPLE_STACK_GUEST;
	attr->sample_regs_guest = perf_user_reg_mask(EM_HOST) & ~unused_regs(cg);
	attr->sample_stack_guest = cg->stack_size ?: GUEST_STACK_SIZE_DEFAULT;
	if (!kernel)
		attr->guest_flags |= PERF_GUEST_NO_KERNEL_STACK;
	if (user)
		attr->guest_flags |= PERF_GUEST_USER_STACK;
}

static const char *refusal(int err)
{
	int on;

	switch (err) {
	case EINVAL:
	case E2BIG:
		return "this kernel doesn't have the feature";
	case EOPNOTSUPP:
		return "this kernel was built without CONFIG_PERF_GUEST_CALLCHAIN";
	case EACCES:
		if (!sysctl__read_int("kernel/perf_event_guest_callchain", &on) && !on)
			return "the sysctl kernel.perf_event_guest_callchain is 0";
		return "they need CAP_PERFMON, or kernel.perf_event_paranoid at 1 or less";
	case ENODEV:
		return "this perf does not know the guests of this architecture";
	case EPERM:
		return "lockdown or a security policy forbids it (try --guest-call-graph=fp)";
	default:
		return strerror(err);
	}
}

static bool can_sample_cgroups(void)
{
	struct perf_event_attr attr = clock_attr;
	struct cgroup root = { .name = (char *)"" };

	attr.sample_type = PERF_SAMPLE_CGROUP;
	return !probe(attr) && !read_cgroup_id(&root) && root.id != -1ULL;
}

/* Settle what the options imply and what the kernel allows, once they are parsed. */
void guest_record__init(struct guest_record *guest, struct record_opts *opts)
{
	struct perf_event_attr attr = clock_attr;
	int err;

	if (guest->call_graph_set || guest->off_cpu_freq) {
		guest->enabled = true;
		if (callchain_param.record_mode == CALLCHAIN_NONE)
			record_opts__parse_callchain(opts, &callchain_param, "fp", /*unset=*/false);
		callchain_param.enabled = true;
	}

	/* perf kvm, with -g. */
	if (exclude_GH_default && perf_guest && callchain_param.enabled)
		guest->enabled = true;

	if (!guest->enabled)
		return;

	/* That is how VMs are grouped, and all there is to name one whose pid is hidden. */
	if (can_sample_cgroups())
		opts->record_cgroup = true;

	if (callchain_param.enabled)
		attr.sample_type = PERF_SAMPLE_CALLCHAIN;
	attr__set_guest(&attr, &guest->call_graph);

	/* What to zero in a copy of a stack depends on the architecture. */
	err = guest_arch__find(EM_HOST) ? probe(attr) : ENODEV;
	guest->supported = !err;
	if (err && callchain_param.enabled)
		pr_warning("WARNING: No guest call graphs: %s.\nGuest samples will be flat.\n",
			   refusal(err));

	/* What is read from memory holds for a time. */
	if (guest->supported && !guest->no_memory) {
		opts->sample_time = true;
		opts->sample_time_set = true;
	}
}

/* Are the stacks of user mode to be copied, unwound at once and thrown away? */
bool guest_record__unwinds_user(const struct guest_record *guest, const struct record_opts *opts)
{
	return !guest->no_memory && !opts->kernel_callchains &&
	       guest->call_graph.user == GUEST_METHOD_AUTO &&
	       guest_call_graph__copies_kernel(&guest->call_graph);
}

void guest_record__start(struct guest_record *guest, struct evlist *evlist,
			 const struct record_opts *opts, bool overwrite)
{
	/* It has been opened.  This is what a header should say of it. */
	if (guest->off_cpu) {
		guest->off_cpu->core.attr.freq = 1;
		guest->off_cpu->core.attr.sample_freq = guest->off_cpu_freq;
	}

	if (guest->supported && !guest->no_memory)
		guest->capture = guest_capture__new(evlist, opts, overwrite,
						    guest_record__unwinds_user(guest, opts));
	if (guest->capture)
		guest_capture__attach(guest->capture, evlist, &opts->target);
}

/*
 * Give an empty @evlist an event that can sample a guest.  The usual default is
 * precise, and neither PEBS nor IBS can.
 */
int guest_record__add_default_event(const struct guest_record *guest, struct evlist *evlist)
{
	static const struct perf_event_attr cycles = {
		.type		= PERF_TYPE_HARDWARE,
		.config		= PERF_COUNT_HW_CPU_CYCLES,
		.exclude_kernel	= 1,
	};
	struct perf_pmu *pmu = NULL;
	char event[256];
	int err = 0;

	if (!guest->enabled || evlist__nr_entries(evlist))
		return 0;

	if (guest_pmu_is_mediated() || probe(cycles))
		return parse_event(evlist, "cpu-clock");

	while (!err && (pmu = perf_pmus__scan_core(pmu))) {
		scnprintf(event, sizeof(event), "%s/cycles/", pmu->name);
		err = parse_event(evlist, event);
	}
	return err;
}

/* Asked of a clock, as it takes a grace period to close a tracepoint event. */
static bool kernel_samples_exits(void)
{
	struct perf_event_attr attr = clock_attr;

	attr.sample_type = PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CALLCHAIN_GUEST;
	attr.guest_flags = PERF_GUEST_ON_EXIT;
	return !probe(attr);
}

static bool evsel__pmu_samples_guest(struct evsel *evsel)
{
	const struct perf_event_attr *attr = &evsel->core.attr;
	struct perf_event_attr test = {
		.type		= attr->type,
		.config		= attr->config,
		.config1	= attr->config1,
		.config2	= attr->config2,
		.sample_type	= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CALLCHAIN_GUEST,
	};

	if (attr->type == PERF_TYPE_TRACEPOINT)
		return kernel_samples_exits();
	if (attr->type == PERF_TYPE_SOFTWARE)
		return evsel__is_clock(evsel);

	/* Ask the kernel about the others; cycles may yet fall back to a clock. */
	return evsel->core.is_pmu_core || attr->type == PERF_TYPE_HARDWARE || !probe(test);
}

/* Does the user expect samples of this event? */
static bool evsel__takes_samples(struct evsel *evsel)
{
	return evsel->core.attr.sample_period && !evsel->no_aux_samples &&
	       !evsel__is_dummy_event(evsel) && !evsel__is_bpf_output(evsel);
}

/* Returns NULL if @evsel can sample a guest, or why not. */
static const char *evsel__guest_obstacle(struct evsel *evsel)
{
	if (evsel->core.attr.exclude_guest)
		return "it excludes guests";
	if (evsel->core.attr.precise_ip)
		return "it is precise";
	if (evsel__pmu_samples_guest(evsel))
		return NULL;
	if (evsel->core.attr.type == PERF_TYPE_TRACEPOINT)
		return "this kernel has none for tracepoints";
	return "only CPU events, cpu-clock, task-clock and tracepoints do";
}

/*
 * --call-graph dwarf keeps the kernel from walking user stacks, and the same bit
 * would cut a guest's user chain to its leaf.
 */
static void evsel__keep_guest_user_chain(struct evsel *evsel, const struct record_opts *opts)
{
	struct perf_event_attr *attr = &evsel->core.attr;

	if (!(attr->sample_type & PERF_SAMPLE_STACK_USER) || opts->kernel_callchains ||
	    evsel__is_function_event(evsel))
		return;

	attr->exclude_callchain_user = 0;

	/* Without host samples, all that the dump would show is the VMM in KVM_RUN. */
	if (attr->exclude_host) {
		evsel__reset_sample_bit(evsel, STACK_USER);
		attr->sample_stack_user = 0;
	}
}

static void evsel__config_exits(struct evsel *evsel, const struct guest_call_graph *cg)
{
	struct perf_event_attr *attr = &evsel->core.attr;

	/* A tracepoint is always in the host, and always gives the state at the exit. */
	if (attr->type == PERF_TYPE_TRACEPOINT) {
		attr->exclude_host = 0;
		return;
	}

	if (!cg->exits)
		return;

	if (attr->exclude_host || attr->exclude_kernel)
		pr_warning("WARNING: exits=on does nothing for '%s', which excludes the host kernel.\n",
			   evsel__name(evsel));
	else if (!kernel_samples_exits())
		pr_warning_once("WARNING: This kernel doesn't support exits=on.\n");
	else
		attr->guest_flags |= PERF_GUEST_ON_EXIT;
}

static void evsel__config_guest(struct evsel *evsel, const struct guest_record *guest,
				const struct record_opts *opts)
{
	struct perf_event_attr *attr = &evsel->core.attr;
	const char *obstacle;

	/* Under perf kvm --host, any modifier excludes guests; only :H is meant to. */
	if (!evsel->exclude_GH)
		attr->exclude_guest = 0;

	/* As precise as possible, which for a guest is not at all. */
	if (evsel->precise_max && !attr->exclude_guest) {
		evsel->precise_max = false;
		attr->precise_ip = 0;
	}

	if (evsel->core.is_pmu_core && !attr->exclude_guest && guest_pmu_is_mediated())
		pr_warning_once("WARNING: No VM with a mediated PMU can run beside '%s'; use -e cpu-clock.\n",
				evsel__name(evsel));

	/* With -g, the user has been told. */
	if (!guest->supported && callchain_param.enabled)
		return;

	obstacle = guest->supported ? evsel__guest_obstacle(evsel) : "the kernel does not allow it";
	if (obstacle) {
		/* An event with :H is there for the host alone. */
		if (evsel__has_callchain(evsel) && !(attr->exclude_guest && evsel->exclude_GH &&
						     evlist__nr_entries(evsel->evlist) > 1))
			pr_warning("WARNING: '%s' gives no guest call graphs: %s.\n",
				   evsel__name(evsel), obstacle);
		return;
	}

	evsel__config_exits(evsel, &guest->call_graph);
	evsel__keep_guest_user_chain(evsel, opts);
	attr__set_guest(attr, &guest->call_graph);
}

/* Call after evlist__config(). */
void guest_record__config(const struct guest_record *guest, struct evlist *evlist,
			  const struct record_opts *opts)
{
	struct evsel *evsel;

	if (!guest->enabled)
		return;

	evlist__for_each_entry(evlist, evsel) {
		if (guest_record_only_event && !evsel__name_is(evsel, guest_record_only_event))
			evsel__reset_sample_bit(evsel, CALLCHAIN);
		else if (evsel__takes_samples(evsel))
			evsel__config_guest(evsel, guest, opts);
		else if (evsel__leader(evsel)->sample_read && !evsel->exclude_GH)
			evsel->core.attr.exclude_guest = 0;	/* Like its leader. */
	}

	if (guest->off_cpu)
		evsel__config_guest_off_cpu(guest->off_cpu);
}

/* @evsel is about to exclude guests, because it didn't open otherwise. */
void evsel__give_up_guest(struct evsel *evsel)
{
	struct perf_event_attr *attr = &evsel->core.attr;
	size_t start = offsetof(struct perf_event_attr, sample_regs_guest);

	if (!(attr->sample_type & PERF_SAMPLE_GUEST_TYPE))
		return;

	pr_warning("WARNING: The PMU refuses to sample guests with '%s'; use -e cpu-clock.\n",
		   evsel__name(evsel));

	attr->sample_type &= ~(u64)PERF_SAMPLE_GUEST_TYPE;
	memset((void *)attr + start, 0, PERF_ATTR_SIZE_VER11 - start);
	if (attr->sample_type & PERF_SAMPLE_STACK_USER)
		attr->exclude_callchain_user = 1;
}

/* The guest block comes last in a sample, and begins with its size. */
static void pack_stack(const struct perf_sample *sample, const union perf_event *event,
		       union perf_event *copy)
{
	ptrdiff_t to_copy = (void *)copy - (const void *)event;
	const struct guest_sample *guest = &sample->guest;
	u64 *size = (void *)guest->info + to_copy - sizeof(*size);
	void *end = (void *)guest->segments_end + to_copy;
	size_t saved;
	u64 ip = 0;

	guest_sample__reg(guest, perf_arch_reg_ip(EM_HOST), &ip);
	saved = guest_segments__pack((void *)guest->segments + to_copy, guest->nr_segments, ip);
	memmove(end - saved, end, (void *)copy + copy->header.size - end);
	copy->header.size -= saved;
	*size -= saved;
}

static void remove_data(const struct guest_call_graph *cg, const struct perf_sample *sample,
			const union perf_event *event, union perf_event *copy)
{
	guest_sample__zero(sample, event, copy, cg, EM_HOST);
	guest_sample__trim_chain(sample, event, copy, cg, EM_HOST);
	if (sample->guest.nr_segments && cg->kernel == GUEST_METHOD_AUTO &&
	    !guest_call_graph__copies_user(cg))
		pack_stack(sample, event, copy);
}

/*
 * Make @copy fit to be stored.  It has the bytes of @event, which @sample was
 * parsed from.  May be called by several threads at once.
 */
void guest_record__take_sample(struct guest_record *guest, const struct perf_sample *sample,
			       const union perf_event *event, union perf_event *copy)
{
	u64 room[PERF_SAMPLE_MAX_SIZE / sizeof(u64)];
	union perf_event *stripped = (void *)room;
	struct perf_sample rest;

	if (perf_sample__in_guest(sample) || sample->guest.info)
		WRITE_ONCE(guest->seen_guest, true);

	if (!guest_sample__strip(sample, event, stripped, &rest)) {
		remove_data(&guest->call_graph, sample, event, copy);
		return;
	}

	memcpy(copy, stripped, stripped->header.size);
	remove_data(&guest->call_graph, &rest, stripped, copy);
}

static bool evlist__can_sample_guest(struct evlist *evlist)
{
	struct evsel *evsel;

	evlist__for_each_entry(evlist, evsel) {
		if (evsel__takes_samples(evsel) &&
		    ((evsel->core.attr.sample_type & PERF_SAMPLE_GUEST_TYPE) ||
		     !evsel__guest_obstacle(evsel)))
			return true;
	}
	return false;
}

static bool kvm_is_loaded(void)
{
	char path[PATH_MAX];

	scnprintf(path, sizeof(path), "%s/class/misc/kvm", sysfs__mountpoint());
	return !access(path, F_OK) || !access("/dev/kvm", F_OK);
}

/* At the end of a recording. */
void guest_record__warn_if_none(const struct guest_record *guest, struct evlist *evlist,
				const struct target *target)
{
	const char *why;

	if (!guest->enabled || guest->seen_guest)
		return;

	if (!kvm_is_loaded())
		why = "KVM is not loaded, or this CPU can't run it";
	else if (!evlist__can_sample_guest(evlist))
		why = "none of the events can sample a guest; leave out -e, or use -e cpu-clock";
	else if (target__has_task(target))
		why = "the given tasks are not KVM vCPUs, or the guest was idle";
	else if (target__has_cpu(target))
		why = "no KVM guest ran on the CPUs and in the cgroups recorded, or all were idle";
	else
		why = "the command ran no KVM guest, or an idle one; for other VMs use -a or -p";

	pr_warning("WARNING: No guest samples were recorded: %s.\n", why);
}
