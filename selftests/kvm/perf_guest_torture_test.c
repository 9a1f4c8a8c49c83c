// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sample random guests with random events, while the host keeps taking their
 * memory away.  Every byte of guest data in every sample must be one that the
 * guest really has at that address.  Run this with KASAN and lockdep.
 */
#include <linux/userfaultfd.h>
#include <signal.h>
#include <sys/resource.h>

#include "random_guest.h"

#define MAX_VCPUS	2
/* An exit costs more than a sample, so make the most of each. */
#define NR_EVENTS	16

#define MAX_BACKLOG		64
#define MAX_SAMPLES_PER_VM	20000
#define MIN_MOVES_PER_VM	6

#define REG(name)	BIT_ULL(RANDOM_REG_##name)

struct runner {
	struct kvm_vcpu *vcpu;
	struct kvm_random_state rng;
	pthread_t thread;
	pid_t tid;
	struct perf_guest_event *events[NR_EVENTS];
	/* With no slots if the event has none. */
	struct random_tasks tasks[NR_EVENTS];
};

static struct kvm_random_state rng;
static struct random_guest *guest;
static struct runner runners[MAX_VCPUS];
static int nr_runners;
static pthread_t inspector;
static pthread_barrier_t start;
static bool stop;
static u64 period_ns, samples_per_move, vm_id;
static cpu_set_t possible_cpus;

/* Each copy of the guest's image lies within 2M of poison, which no slot covers. */
#define POISON		0xde
static u8 *regions[RANDOM_GUEST_COPIES];

static struct {
	u64 samples, in_guest, tracepoint, frames, bytes, tasks, memslots;
	u64 chain[PERF_GUEST_NR_STATUSES], stack[PERF_GUEST_NR_STATUSES];
	u64 vms, moves, swapped, migrated, demand_paged, in_memfd;
} total;

/* What is being checked, to show if that fails. */
static const struct perf_guest_sample *checking;

static bool chance(int percent)
{
	return __kvm_random_bool(&rng, percent);
}

static bool is_64bit(const struct perf_guest_sample *s)
{
	return s->info->mode & PERF_GUEST_MODE_64BIT;
}

static bool is_user(const struct perf_guest_sample *s)
{
	return s->info->mode & PERF_GUEST_MODE_USER;
}

static bool has_reg(const struct perf_event_attr *attr, u64 reg)
{
	return (attr->sample_type & PERF_SAMPLE_REGS_GUEST) && (attr->sample_regs_guest & reg);
}

static u64 as_frame(u64 ip)
{
	return min_t(u64, ip, PERF_CONTEXT_MAX - 1);
}

static void check_regs(const struct perf_event_attr *attr, const struct perf_guest_sample *s)
{
	for (int i = 0; s->abi && i < ARRAY_SIZE(s->regs); i++) {
		u64 value = s->regs[i];
		bool ok;

		if (!has_reg(attr, BIT_ULL(i)))
			continue;

		if (i == RANDOM_REG_IP)
			ok = random_guest_is_code(guest, value);
		else if (i == RANDOM_REG_SP || i == RANDOM_REG_FP)
			ok = !value || random_guest_has_word(guest, value);
		else
			ok = random_guest_can_have(guest, s, i);
		TEST_ASSERT(ok, "Register %d is %#lx", i, value);
	}
}

/* The chain must begin like the true one, and say so if it stops short. */
static void check_frame_pointers(const struct perf_event_attr *attr,
				 const struct perf_guest_sample *s)
{
	bool complete = !s->info->chain_status, user;
	u64 fp = s->regs[RANDOM_REG_FP], ip;

	for (u64 i = 2; i < s->nr_guest || (complete && fp); i++) {
		TEST_ASSERT(fp, "Frames past the last");
		ip = random_guest_caller(guest, s, &fp, i == s->nr_guest, &user);

		if (user && ip && !attr->exclude_callchain_user) {
			TEST_ASSERT_EQ(s->nr_guest, i + 2);
			TEST_ASSERT_EQ(s->guest[i], PERF_CONTEXT_GUEST_USER);
			TEST_ASSERT_EQ(s->guest[i + 1], as_frame(ip));
			return;
		}
		if (i == s->nr_guest) {
			TEST_ASSERT(user || !ip, "The chain is cut before %#lx, for no reason", ip);
			return;
		}
		TEST_ASSERT(!user, "Frames past the entry from user mode");
		TEST_ASSERT(ip < PERF_CONTEXT_MAX, "The guest forged context %ld", ip);
		TEST_ASSERT_EQ(s->guest[i], ip);
	}
}

static void check_chain(const struct perf_event_attr *attr, const struct perf_guest_sample *s)
{
	u8 walk = is_user(s) ? attr->guest_user_walk : attr->guest_kernel_walk;

	if (!(attr->sample_type & PERF_SAMPLE_CALLCHAIN_GUEST) || walk == PERF_GUEST_WALK_LEAF ||
	    (is_user(s) ? attr->exclude_callchain_user : attr->exclude_callchain_kernel)) {
		TEST_ASSERT_EQ(s->info->chain_status, PERF_GUEST_STATUS_SKIPPED);
		TEST_ASSERT(s->nr_guest <= 2, "Frames that were not asked for");
		return;
	}
	TEST_ASSERT(s->info->chain_status != PERF_GUEST_STATUS_SKIPPED, "The walk was skipped");

	for (u64 i = 2; i < s->nr_guest; i++) {
		u64 ip = s->guest[i];

		if (walk == PERF_GUEST_WALK_FP && ip == PERF_CONTEXT_GUEST_USER) {
			TEST_ASSERT_EQ(s->nr_guest, i + 2);
			ip = s->guest[++i];
			if (ip == as_frame(-1))
				break;
		}

		TEST_ASSERT(ip < PERF_CONTEXT_MAX, "The guest forged context %ld", ip);
		TEST_ASSERT(random_guest_has_ip(guest, s, ip), "The guest has no word %#lx", ip);
		TEST_ASSERT(walk == PERF_GUEST_WALK_FP || !attr->guest_text_end ||
			    (ip >= attr->guest_text_start && ip < attr->guest_text_end),
			    "%#lx is not in the text", ip);
	}
	total.frames += s->nr_guest - 2;

	if (walk == PERF_GUEST_WALK_FP && has_reg(attr, REG(FP)))
		check_frame_pointers(attr, s);
}

/* The selftests' memcmp() goes byte by byte, and would take most of the time. */
static bool same_bytes(const u64 *a, const u64 *b, size_t len)
{
	for (; len >= sizeof(u64) && *a == *b; len -= sizeof(u64))
		a++, b++;

	return !memcmp(a, b, len);
}

static void check_segment(const struct perf_guest_sample *s, const struct perf_guest_segment *seg,
			  bool may_be_user)
{
	for (u64 done = 0, len; done < seg->valid; done += len) {
		u64 address = seg->address + done;
		gva_t gva = random_guest_gva(guest, s, address);
		bool user;

		len = min_t(u64, seg->valid - done, TINY_PAGE - gva % TINY_PAGE);
		TEST_ASSERT(same_bytes(perf_guest_segment_data(seg) + done,
				       random_guest_bytes(guest, s, address, &user), len),
			    "The bytes at %#lx are not the guest's", address);
		TEST_ASSERT(!user || may_be_user, "Copied user memory at %#lx", address);
	}
	total.bytes += seg->valid;
}

static void check_stack(const struct perf_event_attr *attr, const struct random_tasks *t,
			const struct perf_guest_sample *s)
{
	/* An event's first samples can come before its tasks are set. */
	bool user_stack = (attr->guest_flags & PERF_GUEST_USER_STACK) ||
			  ((t->tasks.flags & PERF_GUEST_TASKS_USER_STACK) &&
			   (s->task || s->info->stack_status != PERF_GUEST_STATUS_SKIPPED));
	/* A kernel that runs from user pages has its stack on them too. */
	bool may_be_user = user_stack || !has_reg(attr, REG(IP)) ||
			   s->regs[RANDOM_REG_IP] - guest->code[1] < TINY_PAGE;

	if (!(attr->sample_type & PERF_SAMPLE_STACK_GUEST) ||
	    (is_user(s) ? !user_stack : attr->guest_flags & PERF_GUEST_NO_KERNEL_STACK)) {
		TEST_ASSERT_EQ(s->info->stack_status, PERF_GUEST_STATUS_SKIPPED);
		TEST_ASSERT(!s->nr_segments, "A stack that was not asked for");
		return;
	}
	TEST_ASSERT(s->info->stack_status != PERF_GUEST_STATUS_SKIPPED, "The copy was skipped");

	if (has_reg(attr, REG(SP))) {
		u64 sp = s->regs[RANDOM_REG_SP];
		/* Without a hint, the least that KVM may assume of a stack in a large page. */
		u32 align = attr->guest_stack_align ?: SZ_8K;

		if (s->nr_segments)
			TEST_ASSERT_EQ(s->segments[0]->address, sp);
		else if (random_guest_gva(guest, s, sp) % align)
			TEST_ASSERT(s->info->stack_status, "No stack, and no reason");
	}

	for (int i = 0; i < s->nr_segments; i++)
		check_segment(s, s->segments[i], may_be_user);
}

/* When KVM cannot read at all just now, it says so whatever was asked for. */
static bool read_nothing(const struct perf_guest_sample *s)
{
	return s->info->chain_status == PERF_GUEST_STATUS_UNREADABLE &&
	       s->info->stack_status == PERF_GUEST_STATUS_UNREADABLE &&
	       s->nr_guest <= 2 && !s->nr_segments;
}

/* perf_guest_read() has checked the layout, the padding and the reserved fields. */
static void check_sample(struct runner *r, int index, const struct perf_guest_sample *s)
{
	const struct perf_event_attr *attr = &r->events[index]->attr;
	const struct perf_guest_info *info = s->info;

	TEST_ASSERT_EQ(info->vm_id, vm_id);
	TEST_ASSERT_EQ(info->vcpu_id, r->vcpu->id);
	total.chain[info->chain_status]++;
	total.stack[info->stack_status]++;

	if (s->task) {
		random_tasks_check(guest, &r->tasks[index], s);
		total.tasks++;
	}

	switch (info->chain_status) {
	case PERF_GUEST_STATUS_NO_STATE:
	case PERF_GUEST_STATUS_HALTED:
		TEST_ASSERT(!s->in_guest && !s->nr_guest, "Status %u", info->chain_status);
		return;
	case PERF_GUEST_STATUS_EXCLUDED:
		TEST_ASSERT((is_user(s) ? attr->exclude_user : attr->exclude_kernel) &&
			    !s->nr_guest, "Status %u", info->chain_status);
		return;
	case PERF_GUEST_STATUS_THROTTLED:
		TEST_ASSERT(s->nr_guest <= 2 && !s->nr_segments, "Memory in a throttled sample");
		break;
	case PERF_GUEST_STATUS_OK ... PERF_GUEST_STATUS_UNSUPPORTED:
		break;
	default:
		TEST_FAIL("Status %u", info->chain_status);
	}

	random_guest_check_info(guest, s);
	TEST_ASSERT(!s->nr_guest || random_guest_is_code(guest, s->guest[1]),
		    "The leaf is %#lx", s->guest[1]);
	check_regs(attr, s);

	if (info->chain_status == PERF_GUEST_STATUS_UNSUPPORTED) {
		TEST_ASSERT(!is_64bit(s) && s->nr_guest <= 2 && !s->nr_segments,
			    "Memory of an unsupported mode");
	} else if (!read_nothing(s)) {
		check_chain(attr, s);
		check_stack(attr, &r->tasks[index], s);
	}

	if (attr->type == PERF_TYPE_TRACEPOINT) {
		total.tracepoint++;
	} else {
		total.samples++;
		total.in_guest += s->in_guest;
	}
}

static void drain(struct runner *r, int index)
{
	struct perf_guest_event *event = r->events[index];
	static struct perf_guest_sample sample;

	/* Not until it is empty: the vCPU may be faster, and the backlog would only grow. */
	for (int i = 0; i < MAX_BACKLOG && perf_guest_read(event, &sample); i++) {
		checking = &sample;
		if (sample.info)
			check_sample(r, index, &sample);
		checking = NULL;
	}
	perf_guest_discard(event);
}

static void dump_failure(void)
{
	if (!checking)
		return;

	ksft_print_msg("VM %lu, in mode %lu\n", total.vms, total.vms % RANDOM_GUEST_MODES);
	perf_guest_dump(checking);
}

/* Let the guest run for some samples.  It may be unable to. */
static void sample_a_while(void)
{
	u64 goal = total.samples + samples_per_move;

	for (int tries = 0; tries < 4 && total.samples < goal; tries++) {
		usleep(period_ns * samples_per_move / NR_EVENTS / 1000);

		for (struct runner *r = runners; r < runners + nr_runners; r++) {
			for (int i = 0; i < NR_EVENTS; i++)
				drain(r, i);
		}
	}
}

static void random_host_fields(struct perf_event_attr *attr)
{
	attr->sample_type |= random_word(&rng) & random_word(&rng) &
			     (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
			      PERF_SAMPLE_ADDR | PERF_SAMPLE_READ | PERF_SAMPLE_ID |
			      PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_STREAM_ID |
			      PERF_SAMPLE_RAW | PERF_SAMPLE_WEIGHT | PERF_SAMPLE_DATA_SRC |
			      PERF_SAMPLE_REGS_USER | PERF_SAMPLE_REGS_INTR |
			      PERF_SAMPLE_CODE_PAGE_SIZE);
	attr->sample_regs_user = REG(SP) | REG(IP);
	attr->sample_regs_intr = REG(SP) | REG(IP);

	/* It competes with the guest's for the room in a record. */
	if (chance(1)) {
		attr->sample_type |= PERF_SAMPLE_STACK_USER;
		attr->sample_stack_user = USHRT_MAX & -8;
	}
}

static void random_hints(struct perf_event_attr *attr)
{
	attr->guest_flags = (chance(10) ? PERF_GUEST_NO_KERNEL_STACK : 0) |
			    (chance(50) ? PERF_GUEST_USER_STACK : 0);
	attr->guest_kernel_walk = chance(60) ? 0 : random_below(&rng, PERF_GUEST_WALK_MAX);
	attr->guest_user_walk = chance(60) ? 0 : random_below(&rng, PERF_GUEST_WALK_MAX);
	attr->guest_max_stacks = random_below(&rng, PERF_GUEST_MAX_STACKS + 1);
	attr->guest_stack_align = chance(70) ? 0 : 64U << random_below(&rng, chance(80) ? 10 : 26);

	if (chance(50) && (attr->guest_kernel_walk == PERF_GUEST_WALK_SCAN ||
			   attr->guest_user_walk == PERF_GUEST_WALK_SCAN)) {
		attr->guest_text_start = chance(50) ? 0 : random_word(&rng) >> 1;
		attr->guest_text_end = chance(50) ? -1 : attr->guest_text_start + BIT_ULL(40);
	}
}

static struct perf_event_attr random_attr(int index)
{
	static const char * const tracepoints[] = {
		"kvm/kvm_exit", "kvm/kvm_exit", TINY_FAULT_TRACEPOINT, "kvm/kvm_mmio",
		"kvm/kvm_entry", "kvm/kvm_userspace_exit", "sched/sched_switch", RANDOM_TRACEPOINTS,
	};
	struct perf_event_attr attr = perf_guest_attr();
	bool on_exit = false;

	attr.sample_period = period_ns;
	attr.sample_regs_guest = TINY_ALL_REGS & (chance(75) ? -1 : random_word(&rng) | 1);
	attr.sample_stack_guest = 8 + (random_below(&rng, chance(85) ? SZ_8K : SZ_64K - 8) & -8);
	attr.sample_max_stack = chance(50) ? 0 : 1 + random_below(&rng, chance(50) ? 4 : 100);
	attr.exclude_callchain_kernel = chance(5);
	attr.exclude_callchain_user = chance(10);
	random_host_fields(&attr);
	random_hints(&attr);

	/* The first event keeps the samples coming. */
	if (index) {
		attr.exclude_kernel = chance(3);
		attr.exclude_user = chance(3);
		on_exit = chance(index < NR_EVENTS - 1 ? 30 : 75);
	}

	if (chance(25))
		attr.sample_type &= ~(PERF_SAMPLE_CALLCHAIN_GUEST << random_below(&rng, 3));

	/* Cheap samples would pay off the others' debt. */
	if (guest->is_slow && chance(95)) {
		attr.sample_type |= PERF_SAMPLE_CALLCHAIN_GUEST;
		attr.sample_max_stack = 0;
		attr.guest_kernel_walk = PERF_GUEST_WALK_FP;
		attr.guest_user_walk = PERF_GUEST_WALK_FP;
		attr.guest_text_start = 0;
		attr.guest_text_end = 0;
	}

	if (on_exit) {
		const char *name = tracepoints[random_below(&rng, ARRAY_SIZE(tracepoints))];
		struct perf_event_attr probe = attr;

		/* A kernel without tracepoints has neither kind. */
		if (perf_guest_attr_tracepoint(&probe, name)) {
			if (index >= NR_EVENTS - 3)
				return probe;
			attr.guest_flags |= PERF_GUEST_ON_EXIT;
		}
	}

	attr.exclude_host = !on_exit && chance(75);
	return attr;
}

static void set_tasks(struct runner *r, int index)
{
	TEST_ASSERT(!ioctl(r->events[index]->fd, PERF_EVENT_IOC_SET_GUEST_TASKS,
			   &r->tasks[index].tasks), "Cannot set the tasks");
}

static void open_event(struct runner *r, int index)
{
	struct perf_event_attr attr = random_attr(index);

	r->events[index] = perf_guest_open(&attr, r->tid);
	r->tasks[index].tasks = (struct perf_guest_tasks) { };
	if (chance(50)) {
		random_tasks_create(guest, &r->tasks[index], vm_id);
		set_tasks(r, index);
	}
}

static void close_event(struct runner *r, int index)
{
	drain(r, index);
	perf_guest_close(r->events[index]);
}

static u8 *ram_of(int copy)
{
	return regions[copy] + TINY_PAGE;
}

/* Not memcpy(), for the same reason as not memcmp(). */
static void copy_image(void *ram)
{
	memmove(ram, guest->image, RANDOM_GUEST_SIZE);
}

static void set_slot(int copy, bool moved, u32 flags)
{
	vm_set_user_memory_region(guest->vm, copy, flags, RANDOM_GUEST_GPA(copy, moved),
				  RANDOM_GUEST_SIZE, ram_of(copy));
}

/* Back @copy with new pages, at once, and free those that it had. */
static void replace_ram(int copy)
{
	u8 *new = kvm_mmap(SZ_2M, PROT_READ | PROT_WRITE,
			   MAP_ANONYMOUS | (chance(25) ? MAP_SHARED : MAP_PRIVATE), -1);

	memset(new, POISON, TINY_PAGE);
	copy_image(new + TINY_PAGE);
	memset(new + TINY_PAGE + RANDOM_GUEST_SIZE, POISON, TINY_PAGE);

	TEST_ASSERT(mremap(new, SZ_2M, SZ_2M, MREMAP_MAYMOVE | MREMAP_FIXED,
			   regions[copy]) == regions[copy], "mremap() failed");
}

/* Keep the addresses, or the test's own data might turn up there. */
static void remove_ram(int copy)
{
	TEST_ASSERT(mmap(regions[copy], SZ_2M, PROT_NONE, MAP_ANONYMOUS | MAP_PRIVATE | MAP_FIXED,
			 -1, 0) == regions[copy], "mmap() failed");
}

/* The moves.  Each leaves the memory as it found it. */
static void unmap_ram(int copy)
{
	remove_ram(copy);
	sample_a_while();
	replace_ram(copy);
}

static void protect_ram(int copy)
{
	TEST_ASSERT(!mprotect(regions[copy], SZ_2M, PROT_NONE), "mprotect() failed");
	sample_a_while();
	TEST_ASSERT(!mprotect(regions[copy], SZ_2M, PROT_READ | PROT_WRITE), "mprotect() failed");
}

/* On arm64, the entries of a large folio are taken apart for this, and joined again. */
static void protect_page(int copy)
{
	u8 *page = ram_of(copy) + (random_below(&rng, RANDOM_GUEST_SIZE) & -TINY_PAGE);

	TEST_ASSERT(!mprotect(page, TINY_PAGE, PROT_NONE), "mprotect() failed");
	sample_a_while();
	TEST_ASSERT(!mprotect(page, TINY_PAGE, PROT_READ | PROT_WRITE), "mprotect() failed");
}

/* This needs swap space, and the next huge pages.  Without, they do nothing. */
static void swap_ram(int copy)
{
	struct rusage before, after;

	getrusage(RUSAGE_THREAD, &before);
	madvise(ram_of(copy), RANDOM_GUEST_SIZE, MADV_PAGEOUT);
	sample_a_while();
	kvm_madvise(ram_of(copy), RANDOM_GUEST_SIZE, MADV_POPULATE_READ);
	getrusage(RUSAGE_THREAD, &after);

	total.swapped += after.ru_majflt > before.ru_majflt;
}

static void migrate_ram(int copy)
{
	total.migrated += !madvise(regions[copy], SZ_2M, MADV_COLLAPSE);
}

static void demand_page_ram(int copy)
{
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register reg = {
		.range = { (u64)ram_of(copy), RANDOM_GUEST_SIZE },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	struct uffdio_copy fill = {
		.dst = (u64)ram_of(copy), .src = (u64)guest->image, .len = RANDOM_GUEST_SIZE,
	};
	int uffd = syscall(__NR_userfaultfd, O_CLOEXEC);

	if (uffd < 0)
		return;

	/* A hole in a huge page of shmem is zeroed in place, and the guest then has zeros. */
	replace_ram(copy);

	TEST_ASSERT(!ioctl(uffd, UFFDIO_API, &api) && !ioctl(uffd, UFFDIO_REGISTER, &reg),
		    "Cannot register with userfaultfd");
	if (madvise(ram_of(copy), RANDOM_GUEST_SIZE, MADV_REMOVE))
		kvm_madvise(ram_of(copy), RANDOM_GUEST_SIZE, MADV_DONTNEED);

	sample_a_while();
	TEST_ASSERT(!ioctl(uffd, UFFDIO_COPY, &fill), "UFFDIO_COPY failed");
	kvm_close(uffd);
	total.demand_paged++;
}

static void delete_slot(int copy)
{
	vm_set_user_memory_region(guest->vm, copy, 0, 0, 0, NULL);
	memset(ram_of(copy), POISON, RANDOM_GUEST_SIZE);
	sample_a_while();
	copy_image(ram_of(copy));
	set_slot(copy, false, 0);
}

/* Closing the file frees its pages from under the memslot. */
static void use_guest_memfd(int copy)
{
	u64 flags = GUEST_MEMFD_FLAG_MMAP | GUEST_MEMFD_FLAG_INIT_SHARED;
	void *file;
	int fd;

	if ((vm_check_cap(guest->vm, KVM_CAP_GUEST_MEMFD_FLAGS) & flags) != flags)
		return;

	fd = vm_create_guest_memfd(guest->vm, RANDOM_GUEST_SIZE, flags);
	file = kvm_mmap(RANDOM_GUEST_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
	copy_image(file);
	kvm_munmap(file, RANDOM_GUEST_SIZE);

	vm_set_user_memory_region(guest->vm, copy, 0, 0, 0, NULL);
	vm_set_user_memory_region2(guest->vm, copy, KVM_MEM_GUEST_MEMFD,
				   RANDOM_GUEST_GPA(copy, false), RANDOM_GUEST_SIZE, ram_of(copy),
				   fd, 0);
	sample_a_while();
	kvm_close(fd);
	sample_a_while();

	vm_set_user_memory_region(guest->vm, copy, 0, 0, 0, NULL);
	set_slot(copy, false, 0);
	total.in_memfd++;
}

static void move_slot(int copy)
{
	set_slot(copy, true, 0);
	sample_a_while();
	set_slot(copy, false, 0);
}

static void log_slot(int copy)
{
	set_slot(copy, false, KVM_MEM_LOG_DIRTY_PAGES);
	sample_a_while();
	set_slot(copy, false, 0);
}

static void migrate_vcpu(int copy)
{
	int cpu;

	do {
		cpu = random_below(&rng, CPU_SETSIZE);
	} while (!CPU_ISSET(cpu, &possible_cpus));

	pin_task_to_cpu(runners[copy % nr_runners].thread, cpu);
}

static void reopen_event(int copy)
{
	struct runner *r = &runners[copy % nr_runners];
	int index = random_below(&rng, NR_EVENTS);

	close_event(r, index);
	open_event(r, index);
}

/* The kernel frees the tables that samples have been using. */
static void renew_tasks(int copy)
{
	struct runner *r = &runners[copy % nr_runners];

	for (int i = 0; i < NR_EVENTS; i++) {
		if (r->tasks[i].tasks.nr_slots)
			set_tasks(r, i);
	}
}

static void (*const moves[])(int copy) = {
	replace_ram, unmap_ram, protect_ram, protect_page, swap_ram, migrate_ram, demand_page_ram,
	delete_slot, move_slot, log_slot, use_guest_memfd, migrate_vcpu, reopen_event, reopen_event,
	renew_tasks,
};

/* Return the VM's id.  A memslot that is shown must be one that it has had. */
static u64 read_fdinfo(void)
{
	u64 id = 0, gpa, size, hva;
	char line[256];
	FILE *file;

	snprintf(line, sizeof(line), "/proc/self/fdinfo/%d", guest->vm->fd);
	file = fopen(line, "r");
	TEST_ASSERT(file, "Cannot open %s", line);

	while (fgets(line, sizeof(line), file)) {
		int copy;

		if (sscanf(line, "vm_id: %lu", &id) == 1 ||
		    sscanf(line, "memslot: gpa=%lx size=%lx hva=%lx", &gpa, &size, &hva) != 3 ||
		    gpa == RANDOM_GUEST_DEVICE_GPA || gpa == RANDOM_BOOT_GPA)
			continue;

		copy = gpa / RANDOM_GUEST_GPA(1, false);
		TEST_ASSERT(copy < RANDOM_GUEST_COPIES && !(gpa % RANDOM_GUEST_GPA(0, true)) &&
			    size == RANDOM_GUEST_SIZE && hva == (u64)ram_of(copy),
			    "The VM has had no %s", line);
		total.memslots++;
	}

	fclose(file);
	return id;
}

/* As the perf tool does, at any time. */
static void *inspect(void *unused)
{
	while (!READ_ONCE(stop)) {
		TEST_ASSERT_EQ(read_fdinfo(), vm_id);
		usleep(period_ns * 4 / 1000);
	}
	return NULL;
}

static void on_kick(int sig)
{
}

static void kick_vcpus(void)
{
	for (int i = 0; i < nr_runners; i++)
		pthread_kill(runners[i].thread, SIGUSR1);
}

static void *run_vcpu(void *arg)
{
	struct runner *r = arg;

	WRITE_ONCE(r->tid, kvm_gettid());

	/* Timers that start together expire together, and share an exit. */
	pthread_barrier_wait(&start);

	/* A crash is as good a reason as a kick for the next state. */
	while (!READ_ONCE(stop)) {
		random_guest_restart(guest, r->vcpu, &r->rng);
		__vcpu_run(r->vcpu);
	}

	WRITE_ONCE(r->tid, 0);
	return NULL;
}

static void start_vcpus(void)
{
	WRITE_ONCE(stop, false);
	nr_runners = chance(75) ? 1 : MAX_VCPUS;
	pthread_barrier_init(&start, NULL, nr_runners + 1);

	for (int i = 0; i < nr_runners; i++) {
		runners[i].vcpu = random_guest_add_vcpu(guest, i * 3);
		runners[i].rng = new_kvm_random_state(random_word(&rng) % (INT_MAX - 1) + 1);
	}

	for (struct runner *r = runners; r < runners + nr_runners; r++) {
		kvm_pthread_create(&r->thread, NULL, run_vcpu, r);
		while (!READ_ONCE(r->tid))
			usleep(100);

		for (int i = 0; i < NR_EVENTS; i++)
			open_event(r, i);
	}

	pthread_barrier_wait(&start);
	pthread_barrier_destroy(&start);
	kvm_pthread_create(&inspector, NULL, inspect, NULL);
}

static void stop_vcpus(void)
{
	WRITE_ONCE(stop, true);
	kvm_pthread_join(inspector, NULL);

	for (struct runner *r = runners; r < runners + nr_runners; r++) {
		while (READ_ONCE(r->tid)) {
			pthread_kill(r->thread, SIGUSR1);
			usleep(1000);
		}
		kvm_pthread_join(r->thread, NULL);

		for (int i = 0; i < NR_EVENTS; i++)
			drain(r, i);
	}
}

static void torture_vm(u64 nr_samples, void *device)
{
	u64 goal = total.samples + nr_samples;
	int idle = 0;

	guest = random_guest_create(&rng, total.vms % RANDOM_GUEST_MODES);
	vm_id = read_fdinfo();
	vm_set_user_memory_region(guest->vm, RANDOM_GUEST_SLOT + 1, 0, RANDOM_GUEST_DEVICE_GPA,
				  TINY_PAGE, device);
	for (int copy = 0; copy < RANDOM_GUEST_COPIES; copy++) {
		replace_ram(copy);
		set_slot(copy, false, 0);
	}
	start_vcpus();

	for (int i = 0; i < MIN_MOVES_PER_VM || total.samples < goal; i++) {
		/* Without its first copy the guest does little but crash. */
		int copy = chance(10) ? 0 : 1 + random_below(&rng, RANDOM_GUEST_COPIES - 1);
		u64 last = total.samples;

		kick_vcpus();
		moves[random_below(&rng, ARRAY_SIZE(moves))](copy);
		total.moves++;
		sample_a_while();

		idle = total.samples == last ? idle + 1 : 0;
		TEST_ASSERT(idle < 1000, "No samples of VM %lu", total.vms);
	}

	/* The RAM goes before the vCPUs, and the VM before the events. */
	for (int copy = 0; copy < RANDOM_GUEST_COPIES; copy++)
		remove_ram(copy);
	stop_vcpus();
	random_guest_free(guest);

	for (struct runner *r = runners; r < runners + nr_runners; r++) {
		for (int i = 0; i < NR_EVENTS; i++)
			perf_guest_close(r->events[i]);
	}
	total.vms++;
}

/* Sampling should take a good part of a vCPU's time, on an emulator too. */
static u64 choose_period(void)
{
	struct tiny_vm *t = TINY_VM();
	s64 fastest = NSEC_PER_SEC;

	t->target = t->code + SZ_1M;
	tiny_map(t, t->target, TINY_HOLE, 1, false);
	tiny_set_leaf(t, TINY_STORE);
	tiny_load(t);

	for (int i = 0; i < 20; i++) {
		struct timespec begin;

		clock_gettime(CLOCK_MONOTONIC, &begin);
		vcpu_run(t->vcpu);
		fastest = min(fastest, timespec_to_ns(timespec_elapsed(begin)));
	}

	kvm_vm_free(t->vm);
	free(t);
	return max(fastest * NR_EVENTS, 100000L);
}

/* A page that is mapped like a device's memory is: with VM_PFNMAP. */
static void *map_device(void)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
	};
	void *page = (void *)perf_guest_open(&attr, 0)->ring + TINY_PAGE;

	/* Where a ring buffer is ordinary memory, which may be read, make do with a hole. */
	if (!madvise(page, TINY_PAGE, MADV_POPULATE_READ))
		return kvm_mmap(TINY_PAGE, PROT_NONE, MAP_ANONYMOUS | MAP_PRIVATE, -1);

	return page;
}

/* How often NUMA balancing has been through this process's memory. */
static int numa_scans(void)
{
	FILE *file = fopen("/proc/self/sched", "r");
	char line[256];
	int nr = 0;

	while (file && fgets(line, sizeof(line), file)) {
		if (sscanf(line, "mm->numa_scan_seq : %d", &nr) == 1)
			break;
	}
	if (file)
		fclose(file);
	return nr;
}

static void print_statuses(const char *what, const u64 *count)
{
	static const char * const names[PERF_GUEST_NR_STATUSES] = {
		"ok", "skipped", "limit", "unreadable", "unmapped", "privilege", "bad frame",
		"unsupported", [PERF_GUEST_STATUS_EXCLUDED] = "excluded", "no state", "halted",
		"throttled",
	};

	ksft_print_msg("%s:", what);
	for (int i = 0; i < ARRAY_SIZE(names); i++) {
		if (names[i])
			printf("%s %lu %s", i ? "," : "", count[i], names[i]);
	}
	printf("\n");
}

static void help(const char *name)
{
	printf("usage: %s [-s SEED] [-n SAMPLES]\n"
	       " -s: repeat the choices of an earlier run, though not its timing\n"
	       " -n: how many samples of a guest's state to check, not counting tracepoints\n"
	       "KVM_PERF_EVENT=type:config samples with that event, not cpu-clock.\n", name);
}

int main(int argc, char *argv[])
{
	u32 seed = random() % 1000000000 + 1, nr_samples = 2000;
	void *device, *space;
	int opt;

	while ((opt = getopt(argc, argv, "hn:s:")) != -1) {
		switch (opt) {
		case 'n':
			nr_samples = atoi_positive("The number of samples", optarg);
			break;
		case 's':
			seed = atoi_positive("The seed", optarg);
			break;
		default:
			help(argv[0]);
			return opt != 'h';
		}
	}

	ksft_print_header();
	perf_guest_require();
	TEST_REQUIRE(getpagesize() == TINY_PAGE);
	ksft_set_plan(1);

	atexit(dump_failure);
	signal(SIGUSR1, on_kick);
	kvm_sched_getaffinity(0, sizeof(possible_cpus), &possible_cpus);
	period_ns = choose_period();
	samples_per_move = min(NR_EVENTS + nr_samples / 1000, 200U);
	ksft_print_msg("seed %u, period %lu us\n", seed, period_ns / 1000);

	device = map_device();
	space = kvm_mmap((RANDOM_GUEST_COPIES + 1) * SZ_2M, PROT_NONE,
			 MAP_ANONYMOUS | MAP_PRIVATE, -1);
	for (int copy = 0; copy < RANDOM_GUEST_COPIES; copy++)
		regions[copy] = align_ptr_up(space, SZ_2M) + copy * SZ_2M;

	/* How many moves a VM lives for is up to timing; the next does not depend on it. */
	while (total.samples < nr_samples || total.vms < RANDOM_GUEST_MODES) {
		rng = new_kvm_random_state((seed + total.vms * 0x9e3779b9) % (INT_MAX - 1) + 1);
		torture_vm(min_t(u64, nr_samples / RANDOM_GUEST_MODES + 1, MAX_SAMPLES_PER_VM),
			   device);
	}

	ksft_print_msg("%lu samples (%lu in a guest, %lu in an exit), and %lu of tracepoints\n",
		       total.samples, total.in_guest, total.samples - total.in_guest,
		       total.tracepoint);
	ksft_print_msg("%lu frames, %lu bytes of stack, %lu tasks and %lu memslots, from %lu VMs\n",
		       total.frames, total.bytes, total.tasks, total.memslots, total.vms);
	ksft_print_msg("%lu moves: %lu to swap, %lu to a huge page, %lu to uffd, %lu to gmem\n",
		       total.moves, total.swapped, total.migrated, total.demand_paged,
		       total.in_memfd);
	ksft_print_msg("%d scans for NUMA balancing\n", numa_scans());
	print_statuses("chains", total.chain);
	print_statuses("stacks", total.stack);

	TEST_ASSERT(nr_samples < 1000 ||
		    (total.in_guest && total.frames && total.bytes && total.tasks),
		    "Nothing was read, so nothing was checked");
	ksft_test_result_pass("samples hold only the guest's own data\n");
	ksft_finished();
}
