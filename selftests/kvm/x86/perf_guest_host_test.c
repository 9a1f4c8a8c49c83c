// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sampling must follow what the host does with a guest's memory and vCPUs, and
 * must itself change nothing: not in the guest, and not in the host.
 */
#include <linux/userfaultfd.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "perf_guest.h"
#include "processor.h"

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

static struct kvm_vm *vm;
static struct kvm_vcpu *vcpu;
static struct perf_guest_event *event;
static u64 *stack, contents[PAGE_SIZE / sizeof(u64)];

/* The guest never touches its stack: if anything does, it is the sampling. */
asm(".pushsection .text\n"
	"guest_set_pkru: wrpkru\n"
	"guest_start: nop\n"
	"guest_spin: jmp guest_spin\n"
	".popsection");

extern const u8 guest_set_pkru[], guest_start[], guest_spin[];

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
	return memcpy(kvm_mmap(PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1),
		      contents, PAGE_SIZE);
}

static void set_stack_slot(gpa_t gpa, u32 flags)
{
	vm_set_user_memory_region(vm, STACK_SLOT, flags, gpa, PAGE_SIZE, stack);
}

static void create_guest(void)
{
	struct kvm_regs regs = {
		.rip = (u64)guest_spin,
		.rsp = STACK_GVA,
		.rbp = STACK_GVA,
		.rflags = X86_EFLAGS_FIXED | X86_EFLAGS_IF,
	};

	vm = vm_create_with_one_vcpu(&vcpu, NULL);
	vcpu_regs_set(vcpu, &regs);

	vm_userspace_mem_region_add(vm, VM_MEM_SRC_ANONYMOUS, TABLE_GPA, TABLE_SLOT,
				    TABLE_PAGES, 0);
	vm->memslots[MEM_REGION_PT] = TABLE_SLOT;
	virt_map(vm, STACK_GVA, STACK_GPA, 1);

	stack = new_stack();
	set_stack_slot(STACK_GPA, 0);
}

/* Either the whole of the current stack, or the leaf and the reason. */
static bool is_whole(const struct perf_guest_sample *s)
{
	TEST_ASSERT_EQ(s->guest[1], (u64)guest_spin);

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
	TEST_ASSERT_EQ(s->segments[0]->valid, PAGE_SIZE);
	TEST_ASSERT(!memcmp(perf_guest_segment_data(s->segments[0]), contents, PAGE_SIZE),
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
		TEST_ASSERT(s.nr_guest == 2 && s.guest[1] == (u64)guest_spin && !s.nr_segments,
			    "Wanted the leaf and nothing else");
	}
}

static bool is_resident(const void *hva)
{
	int fd = open_path_or_exit("/proc/self/pagemap", O_RDONLY);
	u64 entry;

	TEST_ASSERT_EQ(pread(fd, &entry, sizeof(entry), (u64)hva / PAGE_SIZE * sizeof(entry)),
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
	set_stack_slot(STACK_GPA + PAGE_SIZE, 0);
	expect_unreadable();
	*vm_get_pte(vm, STACK_GVA) += PAGE_SIZE;
}

static void move_tables(void)
{
	vm_mem_region_move(vm, TABLE_SLOT, TABLE_GPA + TABLE_PAGES * PAGE_SIZE);
	expect_unreadable();
	vm_mem_region_move(vm, TABLE_SLOT, TABLE_GPA);
}

static void replace_ram(void)
{
	TEST_ASSERT(mremap(new_stack(), PAGE_SIZE, PAGE_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED,
			   stack) == stack, "mremap() failed");
}

static void unmap_ram(void)
{
	u64 *next = kvm_mmap(PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	kvm_munmap(stack, PAGE_SIZE);
	expect_unreadable();

	new_contents();
	memcpy(next, contents, PAGE_SIZE);
	TEST_ASSERT(mremap(next, PAGE_SIZE, PAGE_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED,
			   stack) == stack, "mremap() failed");
}

static void protect_ram(void)
{
	TEST_ASSERT(!mprotect(stack, PAGE_SIZE, PROT_NONE), "mprotect() failed");
	expect_unreadable();
	TEST_ASSERT(!mprotect(stack, PAGE_SIZE, PROT_READ), "mprotect() failed");
}

static void discard_ram(void)
{
	kvm_madvise(stack, PAGE_SIZE, MADV_DONTNEED);
	expect_unreadable();
	TEST_ASSERT(!is_resident(stack), "Sampling faulted the page in");

	new_contents();
	memcpy(stack, contents, PAGE_SIZE);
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
	memcpy(stack, contents, PAGE_SIZE);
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

	kvm_madvise(stack, PAGE_SIZE, MADV_PAGEOUT);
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
		.range = { (u64)stack, PAGE_SIZE },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	struct uffdio_copy fill = { .dst = (u64)stack, .src = (u64)contents, .len = PAGE_SIZE };

	if (uffd.fd < 0)
		perf_guest_skip("no userfaultfd");

	TEST_ASSERT(!ioctl(uffd.fd, UFFDIO_API, &api) && !ioctl(uffd.fd, UFFDIO_REGISTER, &reg),
		    "Cannot register with userfaultfd");
	kvm_madvise(stack, PAGE_SIZE, MADV_DONTNEED);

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

	/* What the child puts on its stack. */
	new_contents();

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
	struct kvm_regs regs;
	struct kvm_sregs sregs;
	struct kvm_vcpu_events events;
	struct kvm_debugregs debugregs;
	u8 xsave[sizeof(struct kvm_xsave)];
	u64 dirty[2];
	u8 stack[PAGE_SIZE], tables[TABLE_PAGES * PAGE_SIZE];
	/* All else, with the root table. */
	u8 slot0[];
};

static struct snapshot *take_snapshot(void)
{
	size_t size = memslot2region(vm, 0)->region.memory_size;
	struct snapshot *s = calloc(1, sizeof(*s) + size);

	TEST_ASSERT(s, "Out of memory");
	vcpu_regs_get(vcpu, &s->regs);
	vcpu_sregs_get(vcpu, &s->sregs);
	vcpu_events_get(vcpu, &s->events);
	vcpu_debugregs_get(vcpu, &s->debugregs);
	vcpu_xsave_get(vcpu, (struct kvm_xsave *)s->xsave);
	kvm_vm_get_dirty_log(vm, STACK_SLOT, &s->dirty[0]);
	kvm_vm_get_dirty_log(vm, TABLE_SLOT, &s->dirty[1]);
	memcpy(s->stack, stack, sizeof(s->stack));
	memcpy(s->tables, addr_gpa2hva(vm, TABLE_GPA), sizeof(s->tables));
	memcpy(s->slot0, addr_gpa2hva(vm, 0), size);

	return s;
}

static void assert_same(const char *what, const void *a, const void *b, size_t size)
{
	TEST_ASSERT(!memcmp(a, b, size), "Sampling changed the %s", what);
}

static void compare_snapshots(const struct snapshot *a, const struct snapshot *b)
{
	assert_same("registers", &a->regs, &b->regs, sizeof(a->regs));
	assert_same("system registers", &a->sregs, &b->sregs, sizeof(a->sregs));
	assert_same("pending events", &a->events, &b->events, sizeof(a->events));
	assert_same("debug registers", &a->debugregs, &b->debugregs, sizeof(a->debugregs));
	assert_same("XSAVE state", a->xsave, b->xsave, sizeof(a->xsave));
	assert_same("dirty log", a->dirty, b->dirty, sizeof(a->dirty));
	assert_same("stack", a->stack, b->stack, sizeof(a->stack));
	assert_same("page tables", a->tables, b->tables, sizeof(a->tables));
	assert_same("memory", a->slot0, b->slot0, memslot2region(vm, 0)->region.memory_size);
}

static void clear_accessed_and_dirty(void)
{
	gpa_t table = vm->mmu.pgd;

	for (int level = vm->mmu.pgtable_levels; level; level--) {
		u64 index = (STACK_GVA >> PG_LEVEL_SHIFT(level)) % (PAGE_SIZE / sizeof(u64));
		u64 *pte = (u64 *)addr_gpa2hva(vm, table) + index;

		/* With five levels, the code is below the same top entry. */
		if (level < 5)
			*pte &= ~(PTE_ACCESSED_MASK(&vm->mmu) | PTE_DIRTY_MASK(&vm->mmu));
		table = PTE_GET_PA(*pte);
	}
}

/* Sampling switches to the host's PKRU, and has to switch back. */
static void set_guest_pkru(void)
{
	struct kvm_sregs sregs;
	struct kvm_regs regs;

	vcpu_sregs_get(vcpu, &sregs);
	sregs.cr4 |= X86_CR4_PKE;
	vcpu_sregs_set(vcpu, &sregs);

	vcpu_regs_get(vcpu, &regs);
	regs.rax = 0xabcdef00;
	vcpu_regs_set(vcpu, &regs);
	vcpu_arch_set_entry_point(vcpu, (void *)guest_set_pkru);
}

static void test_untouched(const void *tracepoint)
{
	struct perf_event_attr attr = perf_guest_attr();
	struct snapshot *without;
	struct kvm_regs regs;

	if (tracepoint && !perf_guest_attr_tracepoint(&attr, tracepoint))
		perf_guest_skip("no tracepoints");

	create_guest();
	clear_accessed_and_dirty();
	set_stack_slot(STACK_GPA, KVM_MEM_LOG_DIRTY_PAGES);
	vm_mem_region_set_flags(vm, TABLE_SLOT, KVM_MEM_LOG_DIRTY_PAGES);
	if (kvm_cpu_has(X86_FEATURE_PKU))
		set_guest_pkru();
	else
		vcpu_arch_set_entry_point(vcpu, (void *)guest_start);

	/* Until the guest has run, and the CPU has set its own accessed bits. */
	do {
		TEST_ASSERT_EQ(perf_guest_run_slice(vcpu), -EINTR);
		vcpu_regs_get(vcpu, &regs);
	} while (regs.rip != (u64)guest_spin);
	without = take_snapshot();

	event = perf_guest_open(&attr, 0);
	for (int i = 0; i < 4; i++)
		expect_stack();
	compare_snapshots(take_snapshot(), without);
}

int main(int argc, char *argv[])
{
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
	perf_guest_case(test_move, migrate_vcpu, "vCPU migrated");
	perf_guest_case(test_move, replace_vm, "VM replaced");
	perf_guest_case(test_close_and_kill, NULL, "events closed and VMM killed");
	perf_guest_case(test_untouched, NULL, "guest untouched by interrupts");
	perf_guest_case(test_untouched, "kvm/kvm_exit", "guest untouched by exit samples");

	perf_guest_end();
}
