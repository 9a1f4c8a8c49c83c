// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sampling must follow what the host does with a guest's memory and vCPUs, and
 * must itself change nothing: not in the guest, and not in the host.
 */
#include <linux/userfaultfd.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tiny_vm.h"

/* A page of stack, on which the guest has called NR_FRAMES functions. */
#define STACK_SLOT	1
#define STACK_GPA	0xc0000000
#define STACK_GVA	0x400000000000
#define NR_FRAMES	3

/* The page tables that lead there, and nowhere else. */
#define TABLE_SLOT	2
#define TABLE_GPA	0xd0000000
#define TABLE_PAGES	4

#define NR_SAMPLES	5

static struct tiny_vm *guest;
static struct kvm_vm *vm;
static struct kvm_vcpu *vcpu;
static struct perf_guest_event *event;
static u64 *stack, contents[TINY_PAGE / sizeof(u64)];

/* Frames that differ from those of the last call. */
static void new_contents(void)
{
	static u64 ip = 0x1000;

	for (int i = 0; i < NR_FRAMES; i++) {
		contents[2 * i] = i + 1 < NR_FRAMES ? STACK_GVA + 16 * (i + 1) : 0;
		contents[2 * i + 1] = ip++;
	}
}

static u64 *new_stack(void)
{
	new_contents();
	return memcpy(kvm_mmap(TINY_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1),
		      contents, TINY_PAGE);
}

static void set_stack_slot(gpa_t gpa, u32 flags)
{
	vm_set_user_memory_region(vm, STACK_SLOT, flags, gpa, TINY_PAGE, stack);
}

/* The guest never touches its stack: if anything does, it is the sampling. */
static void create_guest(void)
{
	guest = TINY_VM();
	vm = guest->vm;
	vcpu = guest->vcpu;

	vm_userspace_mem_region_add(vm, VM_MEM_SRC_ANONYMOUS, TABLE_GPA, TABLE_SLOT,
				    TABLE_PAGES * TINY_PAGE / vm->page_size, 0);
	guest->free = TABLE_GPA + TABLE_PAGES * TINY_PAGE;
	tiny_map(guest, STACK_GVA, STACK_GPA, 1, false);

	stack = new_stack();
	set_stack_slot(STACK_GPA, 0);
	tiny_start_at_leaf(guest, STACK_GVA, STACK_GVA);
	tiny_load(guest);
}

/* Either the whole of the current stack, or the leaf and the reason. */
static bool is_whole(const struct perf_guest_sample *s)
{
	TEST_ASSERT_EQ(s->guest[1], guest->leaf);

	if (s->info->chain_status || s->info->stack_status) {
		TEST_ASSERT(s->info->chain_status == PERF_GUEST_STATUS_UNREADABLE ||
			    s->info->stack_status == PERF_GUEST_STATUS_UNREADABLE,
			    "Statuses %u and %u", s->info->chain_status, s->info->stack_status);
		return false;
	}

	TEST_ASSERT_EQ(s->nr_guest, 2 + NR_FRAMES);
	for (int i = 0; i < NR_FRAMES; i++)
		TEST_ASSERT_EQ(s->guest[2 + i], contents[2 * i + 1]);

	TEST_ASSERT_EQ(s->nr_segments, 1);
	TEST_ASSERT_EQ(s->segments[0]->valid, TINY_PAGE);
	TEST_ASSERT(!memcmp(perf_guest_segment_data(s->segments[0]), contents, TINY_PAGE),
		    "The copy differs from the stack");
	return true;
}

static void expect_stack(void)
{
	struct perf_guest_sample s;

	perf_guest_discard(event);

	/* Compaction and the like can get in the way of the odd sample. */
	for (int whole = 0, i = 0; whole < NR_SAMPLES; i++) {
		TEST_ASSERT(i < 100 * NR_SAMPLES, "The stack stays unreadable");
		perf_guest_next(event, vcpu, &s);
		whole += is_whole(&s);
	}
}

static void expect_unreadable(void)
{
	struct perf_guest_sample s;

	perf_guest_discard(event);

	for (int i = 0; i < NR_SAMPLES; i++) {
		perf_guest_next(event, vcpu, &s);
		TEST_ASSERT_EQ(s.info->chain_status, PERF_GUEST_STATUS_UNREADABLE);
		TEST_ASSERT_EQ(s.info->stack_status, PERF_GUEST_STATUS_UNREADABLE);
		TEST_ASSERT(s.nr_guest == 2 && s.guest[1] == guest->leaf && !s.nr_segments,
			    "Wanted the leaf and nothing else");
	}
}

static bool is_resident(const void *hva)
{
	int fd = open_path_or_exit("/proc/self/pagemap", O_RDONLY);
	u64 entry;

	TEST_ASSERT_EQ(pread(fd, &entry, sizeof(entry), (u64)hva / TINY_PAGE * sizeof(entry)),
		       sizeof(entry));
	kvm_close(fd);
	return entry & BIT_ULL(63);
}

static void delete_slot(void)
{
	vm_set_user_memory_region(vm, STACK_SLOT, 0, 0, 0, NULL);
	expect_unreadable();

	/* The old page is still mapped in the host. */
	stack = new_stack();
	set_stack_slot(STACK_GPA, 0);
}

static void move_slot(void)
{
	set_stack_slot(STACK_GPA + TINY_PAGE, 0);
	expect_unreadable();
	tiny_map(guest, STACK_GVA, STACK_GPA + TINY_PAGE, 1, false);
}

static void move_tables(void)
{
	vm_mem_region_move(vm, TABLE_SLOT, TABLE_GPA + TABLE_PAGES * TINY_PAGE);
	expect_unreadable();
	vm_mem_region_move(vm, TABLE_SLOT, TABLE_GPA);
}

static void replace_ram(void)
{
	TEST_ASSERT(mremap(new_stack(), TINY_PAGE, TINY_PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
			   stack) == stack, "mremap() failed");
}

static void unmap_ram(void)
{
	u64 *next = kvm_mmap(TINY_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	kvm_munmap(stack, TINY_PAGE);
	expect_unreadable();

	new_contents();
	memcpy(next, contents, TINY_PAGE);
	TEST_ASSERT(mremap(next, TINY_PAGE, TINY_PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
			   stack) == stack, "mremap() failed");
}

static void protect_ram(void)
{
	TEST_ASSERT(!mprotect(stack, TINY_PAGE, PROT_NONE), "mprotect() failed");
	expect_unreadable();
	TEST_ASSERT(!mprotect(stack, TINY_PAGE, PROT_READ), "mprotect() failed");
}

static void discard_ram(void)
{
	kvm_madvise(stack, TINY_PAGE, MADV_DONTNEED);
	expect_unreadable();
	TEST_ASSERT(!is_resident(stack), "Sampling faulted the page in");

	new_contents();
	memcpy(stack, contents, TINY_PAGE);
}

/* A write after fork() moves the parent to a new page, and leaves the old in use. */
static void copy_ram(void)
{
	int status, done[2];
	pid_t pid;

	TEST_ASSERT(!pipe(done), "pipe() failed");
	pid = fork();
	TEST_ASSERT(pid >= 0, "fork() failed");
	if (!pid) {
		close(done[1]);
		_exit(read(done[0], &status, 1));
	}

	expect_stack();
	new_contents();
	memcpy(stack, contents, TINY_PAGE);
	expect_stack();

	kvm_close(done[1]);
	TEST_ASSERT_EQ(waitpid(pid, &status, 0), pid);
}

static void swap_ram(void)
{
	/* A page cannot be reclaimed while it is in another CPU's LRU batch. */
	pin_self_to_any_cpu();
	replace_ram();
	expect_stack();

	kvm_madvise(stack, TINY_PAGE, MADV_PAGEOUT);
	if (is_resident(stack))
		perf_guest_skip("no swap space");

	expect_unreadable();
	TEST_ASSERT(!is_resident(stack), "Sampling swapped the page in");
	READ_ONCE(*stack);
}

static void demand_page_ram(void)
{
	struct pollfd uffd = { syscall(__NR_userfaultfd, O_NONBLOCK), POLLIN };
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register reg = {
		.range = { (u64)stack, TINY_PAGE },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	struct uffdio_copy fill = { .dst = (u64)stack, .src = (u64)contents, .len = TINY_PAGE };

	if (uffd.fd < 0)
		perf_guest_skip("no userfaultfd");

	TEST_ASSERT(!ioctl(uffd.fd, UFFDIO_API, &api) && !ioctl(uffd.fd, UFFDIO_REGISTER, &reg),
		    "Cannot register with userfaultfd");
	kvm_madvise(stack, TINY_PAGE, MADV_DONTNEED);

	expect_unreadable();
	TEST_ASSERT(!poll(&uffd, 1, 0), "Sampling asked for the page");

	new_contents();
	TEST_ASSERT(!ioctl(uffd.fd, UFFDIO_COPY, &fill), "UFFDIO_COPY failed");
}

static void migrate_vcpu(void)
{
	cpu_set_t cpus;

	kvm_sched_getaffinity(0, sizeof(cpus), &cpus);
	for (int i = 0; i < 8; i++) {
		pin_task_to_random_cpu(pthread_self(), &cpus);
		expect_stack();
	}
}

/* An event outlives the VM, and follows its thread to the next. */
static void replace_vm(void)
{
	struct perf_guest_sample s;
	u64 id;

	perf_guest_next(event, vcpu, &s);
	id = s.info->vm_id;

	kvm_vm_free(vm);
	create_guest();

	perf_guest_discard(event);
	perf_guest_next(event, vcpu, &s);
	TEST_ASSERT(s.info->vm_id != id, "Two VMs have the id %lu", id);
}

static void test_move(const void *arg)
{
	struct perf_event_attr attr = perf_guest_attr();
	void (*move)(void) = arg;

	create_guest();
	event = perf_guest_open(&attr, 0);

	expect_stack();
	move();
	expect_stack();
}

static void *idle(void *unused)
{
	for (;;)
		pause();
	return NULL;
}

/* Use the stack, and tell whether that took a fault. */
static bool stack_faults(void)
{
	struct rusage before, after;

	getrusage(RUSAGE_THREAD, &before);
	READ_ONCE(*stack);
	getrusage(RUSAGE_THREAD, &after);
	return after.ru_minflt > before.ru_minflt;
}

static void sample_until_numa_hint(void)
{
	struct perf_event_attr attr = perf_guest_attr();
	pthread_t thread;

	/* With one node, only a process with several threads is scanned. */
	kvm_pthread_create(&thread, NULL, idle, NULL);
	create_guest();
	event = perf_guest_open(&attr, 0);

	/* Sampling goes on in spite of the scan, and leaves the page for the next use to fault. */
	for (int faults = 0; faults < 2; faults += stack_faults()) {
		expect_stack();
		expect_stack();
	}
}

static void test_numa_balancing(const void *unused)
{
	int status;
	pid_t pid;

	perf_guest_set_sysctl("/proc/sys/kernel/numa_balancing", 1);
	perf_guest_set_sysctl("/sys/kernel/debug/sched/numa_balancing/scan_delay_ms", 50);
	perf_guest_set_sysctl("/sys/kernel/debug/sched/numa_balancing/scan_period_min_ms", 50);

	/* Only a new process goes by those. */
	pid = fork();
	TEST_ASSERT(pid >= 0, "fork() failed");
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		sample_until_numa_hint();
		exit(KSFT_PASS);
	}

	TEST_ASSERT_EQ(waitpid(pid, &status, 0), pid);
	TEST_ASSERT_EQ(status, 0);
}

#define NR_RACES	100

/* The stack is the last page of this, so that it goes long after KVM has been told. */
#define AREA_SIZE	SZ_8M

static void *area;
/* The stack's page, by a mapping that KVM does not know. */
static u64 *alias;
static bool raced;

/* Once the stack is no longer the guest's, no sample may see what becomes of it. */
static void reuse_stack(void)
{
	for (int i = 0; i < 2 * NR_FRAMES; i++)
		WRITE_ONCE(alias[i], 1);
	usleep(2000);
	memcpy(alias, contents, TINY_PAGE);
}

static void race_slot(void)
{
	vm_set_user_memory_region(vm, STACK_SLOT, 0, 0, 0, NULL);
	reuse_stack();
	set_stack_slot(STACK_GPA, 0);
}

static void race_ram(void)
{
	kvm_madvise(area, AREA_SIZE, MADV_DONTNEED);
	reuse_stack();
	kvm_madvise(area, AREA_SIZE, MADV_POPULATE_READ);
}

static void *run_races(void *arg)
{
	void (*race)(void) = arg;

	for (int i = 0; i < NR_RACES; i++) {
		usleep(1000);
		race();
	}

	WRITE_ONCE(raced, true);
	return NULL;
}

/* Another thread takes the stack away while the vCPU is being sampled. */
static void test_race(const void *race)
{
	struct perf_event_attr attr = perf_guest_attr();
	int fd = kvm_memfd_alloc(AREA_SIZE, false);
	struct perf_guest_sample s;
	int nr[2] = { };
	pthread_t thread;

	create_guest();
	area = kvm_mmap(AREA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd);
	alias = kvm_mmap(AREA_SIZE, PROT_WRITE, MAP_SHARED, fd) + AREA_SIZE - TINY_PAGE;
	vm_set_user_memory_region(vm, STACK_SLOT, 0, 0, 0, NULL);
	stack = memcpy(area + AREA_SIZE - TINY_PAGE, contents, TINY_PAGE);
	set_stack_slot(STACK_GPA, 0);

	event = perf_guest_open(&attr, 0);
	kvm_pthread_create(&thread, NULL, run_races, (void *)race);

	while (!READ_ONCE(raced)) {
		perf_guest_next(event, vcpu, &s);
		nr[is_whole(&s)]++;
	}

	TEST_ASSERT(nr[false] && nr[true], "%d samples without the stack, %d with it",
		    nr[false], nr[true]);
}

/* Open and close events on a vCPU that never leaves KVM_RUN, then kill it. */
static void test_close_and_kill(const void *unused)
{
	struct perf_event_attr attr = perf_guest_attr();
	struct perf_guest_sample s;
	int status;
	pid_t pid;

	pid = fork();
	TEST_ASSERT(pid >= 0, "fork() failed");
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		create_guest();
		vcpu_run(vcpu);
		TEST_FAIL("Unexpected exit: %s", exit_reason_str(vcpu->run->exit_reason));
	}

	/* What the child has. */
	create_guest();

	for (int i = 0; i < 10; i++) {
		if (i)
			perf_guest_close(event);
		event = perf_guest_open(&attr, pid);

		for (bool whole = false; !whole; usleep(1000)) {
			TEST_ASSERT(!waitpid(pid, &status, WNOHANG), "The VMM is gone");
			while (!whole && perf_guest_read(event, &s))
				whole = s.info && is_whole(&s);
		}
	}

	kill(pid, SIGKILL);
	TEST_ASSERT_EQ(waitpid(pid, &status, 0), pid);
	TEST_ASSERT(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "Status %#x", status);

	while (perf_guest_read(event, &s)) {
		if (s.info)
			is_whole(&s);
	}
	perf_guest_close(event);
}

struct snapshot {
	u8 state[TINY_STATE_SIZE];
	u64 dirty[2];
	u8 stack[TINY_PAGE], tables[TABLE_PAGES * TINY_PAGE];
	/* All else, with the root table. */
	u8 ram[TINY_RAM_SIZE];
};

static struct snapshot *take_snapshot(void)
{
	struct snapshot *s = calloc(1, sizeof(*s));

	TEST_ASSERT(s, "Out of memory");
	tiny_arch_get_state(guest, s->state);
	kvm_vm_get_dirty_log(vm, STACK_SLOT, &s->dirty[0]);
	kvm_vm_get_dirty_log(vm, TABLE_SLOT, &s->dirty[1]);
	memcpy(s->stack, stack, sizeof(s->stack));
	memcpy(s->tables, addr_gpa2hva(vm, TABLE_GPA), sizeof(s->tables));
	memcpy(s->ram, addr_gpa2hva(vm, TINY_RAM), sizeof(s->ram));

	return s;
}

static void assert_same(const char *what, const void *a, const void *b, size_t size)
{
	TEST_ASSERT(!memcmp(a, b, size), "Sampling changed the %s", what);
}

static void compare_snapshots(const struct snapshot *a, const struct snapshot *b)
{
	assert_same("vCPU state", a->state, b->state, sizeof(a->state));
	assert_same("dirty log", a->dirty, b->dirty, sizeof(a->dirty));
	assert_same("stack", a->stack, b->stack, sizeof(a->stack));
	assert_same("page tables", a->tables, b->tables, sizeof(a->tables));
	assert_same("memory", a->ram, b->ram, sizeof(a->ram));
}

static void test_untouched(const void *tracepoint)
{
	struct perf_event_attr attr = perf_guest_attr();
	struct snapshot *without;

	if (tracepoint && !perf_guest_attr_tracepoint(&attr, tracepoint))
		perf_guest_skip("no tracepoints");

	create_guest();
	tiny_arch_clear_accessed(guest, STACK_GVA);
	set_stack_slot(STACK_GPA, KVM_MEM_LOG_DIRTY_PAGES);
	vm_mem_region_set_flags(vm, TABLE_SLOT, KVM_MEM_LOG_DIRTY_PAGES);
	/* A NOP comes before the leaf. */
	guest->ip -= 4;
	tiny_load(guest);

	/* Until the guest has run, and the CPU has set its own accessed bits. */
	do {
		TEST_ASSERT_EQ(perf_guest_run_slice(vcpu), -EINTR);
		tiny_save(guest);
	} while (guest->ip != guest->leaf);
	without = take_snapshot();

	event = perf_guest_open(&attr, 0);
	for (int i = 0; i < 4; i++)
		expect_stack();
	compare_snapshots(take_snapshot(), without);
}

int main(int argc, char *argv[])
{
	TEST_REQUIRE(getpagesize() == TINY_PAGE);
	perf_guest_begin(argc, argv);

	perf_guest_case(test_move, delete_slot, "memslot deleted and added");
	perf_guest_case(test_move, move_slot, "memslot moved");
	perf_guest_case(test_move, move_tables, "memslot of page tables moved");
	perf_guest_case(test_move, unmap_ram, "RAM unmapped");
	perf_guest_case(test_move, protect_ram, "RAM protected");
	perf_guest_case(test_move, discard_ram, "RAM discarded");
	perf_guest_case(test_move, replace_ram, "RAM replaced");
	perf_guest_case(test_move, copy_ram, "RAM copied on write");
	perf_guest_case(test_move, swap_ram, "RAM swapped");
	perf_guest_case(test_move, demand_page_ram, "RAM under userfaultfd");
	perf_guest_case(test_numa_balancing, NULL, "RAM under NUMA balancing");
	perf_guest_case(test_move, migrate_vcpu, "vCPU migrated");
	perf_guest_case(test_move, replace_vm, "VM replaced");
	perf_guest_case(test_race, race_slot, "memslot deleted during samples");
	perf_guest_case(test_race, race_ram, "RAM unmapped during samples");
	perf_guest_case(test_close_and_kill, NULL, "events closed and VMM killed");
	perf_guest_case(test_untouched, NULL, "guest untouched by interrupts");
	perf_guest_case(test_untouched, "kvm/kvm_exit", "guest untouched by exit samples");

	perf_guest_end();
}
