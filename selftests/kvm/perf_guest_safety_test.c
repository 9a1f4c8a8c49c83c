// SPDX-License-Identifier: GPL-2.0-only
/*
 * Check what perf makes of a guest whose state is nonsense, and that it gives no
 * more than it should: of memory that is not RAM, of a user's stack, and of the
 * host's time and the room in a record.
 */
#include "tiny_vm.h"

static void test_frame_loop(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();
	gva_t fp = t->fp;

	/* Each step that is not upwards counts as one to another stack. */
	t->attr.guest_max_stacks = 2;
	tiny_poke(t, fp, fp, 0x111);
	tiny_sample(t);
	tiny_assert_chain(t, LIMIT, 0x111, 0x111);

	tiny_poke(t, fp, fp + 16, 0x111, fp, 0x222);
	tiny_sample(t);
	tiny_assert_chain(t, LIMIT, 0x111, 0x222, 0x111, 0x222);
}

static void test_frame_across_pages(const void *arg)
{
	struct tiny_vm *t = tiny_create_frame(*(const struct tiny_mode *)arg);

	tiny_poke(t, t->top - TINY_PAGE - t->word, t->top - t->word, TINY_CALLER);
	tiny_start_at_leaf(t, t->top - 2 * TINY_PAGE, t->top - TINY_PAGE - t->word);
	tiny_sample(t);
	tiny_assert_chain(t, UNMAPPED, TINY_CALLER);
}

static void test_wrap_64(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();

	tiny_map_new(t, -TINY_PAGE, 2 * TINY_PAGE, false);
	tiny_start_at_leaf(t, -64, -32);
	tiny_poke(t, -32, 0, TINY_CALLER);
	tiny_expect_frame(t);
	tiny_assert_stack(t, OK, { -64, 0 });
}

static void test_marker_as_caller(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();
	gva_t fp = t->fp;

	tiny_poke(t, fp, fp + 16, PERF_CONTEXT_MAX - 1, 0, PERF_CONTEXT_MAX,
		  PERF_CONTEXT_GUEST_USER, PERF_CONTEXT_KERNEL);
	tiny_sample(t);
	tiny_assert_chain(t, BAD_FRAME, PERF_CONTEXT_MAX - 1);

	t->attr.guest_kernel_walk = PERF_GUEST_WALK_SCAN;
	t->attr.guest_text_end = -1ULL;
	tiny_sample(t);
	tiny_assert_chain(t, OK, fp + 16, PERF_CONTEXT_MAX - 1);

	t->attr.guest_text_start = PERF_CONTEXT_GUEST_USER;
	tiny_sample(t);
	tiny_assert_chain(t, OK);
}

static void test_marker_as_ip(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();
	gva_t fp;

	tiny_map_new(t, -TINY_PAGE, TINY_PAGE, false);
	t->leaf = PERF_CONTEXT_KERNEL;
	tiny_set_leaf(t, TINY_SPIN);

	/* Likewise the IP in registers saved from user mode. */
	fp = tiny_poke_exception(t, t->top, PERF_CONTEXT_USER, 0, true);
	tiny_start_at_leaf(t, t->top - 512, fp);
	tiny_sample(t);
	TEST_ASSERT_EQ(t->sample.guest[1], PERF_CONTEXT_MAX - 1);
	tiny_assert_chain(t, OK, PERF_CONTEXT_GUEST_USER, PERF_CONTEXT_MAX - 1);
}

static void move_stack(struct tiny_vm *t, gpa_t gpa)
{
	tiny_map(t, t->top - TINY_PAGE, gpa, 1, false);
}

/* These cases count on a page of the guest being one of the host. */
static struct tiny_vm *create_with_host_pages(void)
{
	if (getpagesize() != TINY_PAGE)
		perf_guest_skip("The host's pages are larger");

	return TINY_FRAME();
}

static void test_around_memslot(const void *arg)
{
	struct tiny_vm *t = create_with_host_pages();
	void *mem = kvm_mmap(3 * TINY_PAGE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1);

	for (int i = 0; i < 3; i++)
		memcpy(mem + i * TINY_PAGE, tiny_hva(t, t->top - TINY_PAGE), TINY_PAGE);
	vm_set_user_memory_region(t->vm, 1, KVM_MEM_READONLY, TINY_HOLE, TINY_PAGE,
				  mem + TINY_PAGE);

	move_stack(t, TINY_HOLE - TINY_PAGE);
	tiny_expect_unreadable(t);
	move_stack(t, TINY_HOLE + TINY_PAGE);
	tiny_expect_unreadable(t);
	move_stack(t, TINY_HOLE);
	tiny_expect_frame(t);
}

static void test_not_resident(const void *arg)
{
	struct tiny_vm *t = create_with_host_pages();
	void *page = tiny_hva(t, t->top - TINY_PAGE);
	unsigned char resident;

	TEST_ASSERT_EQ(mprotect(page, TINY_PAGE, PROT_NONE), 0);
	tiny_expect_unreadable(t);

	TEST_ASSERT_EQ(mprotect(page, TINY_PAGE, PROT_READ), 0);
	tiny_expect_frame(t);

	TEST_ASSERT_EQ(madvise(page, TINY_PAGE, MADV_DONTNEED), 0);
	tiny_expect_unreadable(t);
	TEST_ASSERT_EQ(mincore(page, TINY_PAGE, &resident), 0);
	TEST_ASSERT(!(resident & 1), "Sampling faulted a page in");
}

/* A perf ring buffer is mapped like a device's BAR, and anyone can have one. */
static void test_device_memory(const void *arg)
{
	struct tiny_vm *t = create_with_host_pages();
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY };
	void *page = perf_guest_open(&attr, 0)->ring;

	/* That fails for a mapping of page frames. */
	if (!madvise(page, getpagesize(), MADV_POPULATE_READ))
		perf_guest_skip("A ring buffer is ordinary memory");

	memcpy(page + t->sp % TINY_PAGE, tiny_hva(t, t->sp), 16);
	vm_set_user_memory_region(t->vm, 1, 0, TINY_HOLE, TINY_PAGE, page);
	move_stack(t, TINY_HOLE);
	tiny_expect_unreadable(t);
}

/* The kernel has no mapping of this to read it through. */
static void test_secretmem(const void *arg)
{
	struct tiny_vm *t = create_with_host_pages();
	int fd = syscall(__NR_memfd_secret, 0);
	void *page;

	if (fd < 0)
		perf_guest_skip("No secretmem");

	TEST_ASSERT_EQ(ftruncate(fd, TINY_PAGE), 0);
	page = kvm_mmap(TINY_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
	memcpy(page, tiny_hva(t, t->top - TINY_PAGE), TINY_PAGE);
	vm_set_user_memory_region(t->vm, 1, 0, TINY_HOLE, TINY_PAGE, page);
	move_stack(t, TINY_HOLE);
	tiny_expect_unreadable(t);
}

/* The stack is in the middle of what the host maps with one entry. */
static void test_huge_page(const void *arg)
{
	struct tiny_vm *t = create_with_host_pages();
	void *mem = kvm_mmap(SZ_4M, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	const u64 offset = SZ_1M + 3 * TINY_PAGE;

	mem = align_ptr_up(mem, SZ_2M);
	memcpy(mem + offset, tiny_hva(t, t->top - TINY_PAGE), TINY_PAGE);
	if (madvise(mem, SZ_2M, MADV_COLLAPSE))
		perf_guest_skip("No huge page");

	vm_set_user_memory_region(t->vm, 1, 0, TINY_HOLE, SZ_2M, mem);
	move_stack(t, TINY_HOLE + offset);
	tiny_expect_frame(t);

	TEST_ASSERT_EQ(mprotect(mem, SZ_2M, PROT_NONE), 0);
	tiny_expect_unreadable(t);
}

/* The guest's page is the second of the file, and what the VMM has mapped is another. */
static int move_stack_to_guest_memfd(struct tiny_vm *t, u64 flags)
{
	int fd;

	if ((vm_check_cap(t->vm, KVM_CAP_GUEST_MEMFD_FLAGS) & flags) != flags)
		perf_guest_skip("No guest_memfd that can be mapped");

	fd = vm_create_guest_memfd(t->vm, 2 * TINY_PAGE, flags);
	vm_set_user_memory_region2(t->vm, 1, KVM_MEM_GUEST_MEMFD, TINY_HOLE, TINY_PAGE,
				   tiny_hva(t, t->top - TINY_PAGE), fd, TINY_PAGE);
	move_stack(t, TINY_HOLE);
	return fd;
}

static void expect_frame_in_file(struct tiny_vm *t, int fd, u64 caller)
{
	void *file = kvm_mmap(2 * TINY_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd);

	*(u64 *)(file + TINY_PAGE + t->fp % TINY_PAGE + sizeof(u64)) = caller;
	kvm_munmap(file, 2 * TINY_PAGE);
	tiny_sample(t);
	tiny_assert_chain(t, OK, caller);
}

static void test_guest_memfd(const void *arg)
{
	struct tiny_vm *t = create_with_host_pages();
	int fd = move_stack_to_guest_memfd(t, GUEST_MEMFD_FLAG_MMAP | GUEST_MEMFD_FLAG_INIT_SHARED);

	tiny_expect_unreadable(t);

	/* The page is there now, but has not been cleared. */
	kvm_fallocate(fd, FALLOC_FL_KEEP_SIZE, TINY_PAGE, TINY_PAGE);
	tiny_expect_unreadable(t);
	expect_frame_in_file(t, fd, 0x222);

	kvm_fallocate(fd, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, TINY_PAGE, TINY_PAGE);
	tiny_expect_unreadable(t);
	expect_frame_in_file(t, fd, 0x333);

	kvm_close(fd);
	tiny_expect_unreadable(t);
}

/* The guest can use this page, but not even the VMM can read it. */
static void test_guest_memfd_not_shared(const void *arg)
{
	struct tiny_vm *t = create_with_host_pages();

	move_stack_to_guest_memfd(t, GUEST_MEMFD_FLAG_MMAP);
	t->target = t->top - sizeof(u64);
	tiny_set_leaf(t, TINY_STORE);
	for (int i = 0; i < 4; i++)
		tiny_expect_unreadable(t);
}

#define SECRET		0x5ec2e75ec2e7

/* A user's stack full of what would pass for return addresses. */
static void add_secrets(struct tiny_vm *t, gva_t page)
{
	tiny_map_new(t, page, TINY_PAGE, true);
	for (int i = 0; i < TINY_PAGE; i += 16)
		tiny_poke(t, page + i, SECRET, SECRET);
}

static bool has_secret(struct tiny_vm *t)
{
	return memmem(t->event->record, t->sample.header->size, &(u64) { SECRET }, sizeof(u64));
}

/* No walk of the guest's kernel mode finds the secret.  The default one is last. */
static void assert_private(struct tiny_vm *t)
{
	t->attr.guest_text_end = -1ULL;
	for (int walk = PERF_GUEST_WALK_SCAN; walk >= PERF_GUEST_WALK_FP; walk--) {
		t->attr.guest_kernel_walk = walk;
		tiny_sample(t);
		TEST_ASSERT(!has_secret(t), "The user's stack is in the sample");
	}
}

static void test_private_in_user_mode(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME(.user = true);

	tiny_poke(t, t->sp + 16, SECRET);
	assert_private(t);
	tiny_assert_chain(t, OK, TINY_CALLER);
	tiny_assert_stack(t, SKIPPED);

	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	tiny_sample(t);
	TEST_ASSERT(has_secret(t), "The secret cannot be found even when asked for");
}

/* Right after a system call, the frame pointer is still the user's, and maybe SP. */
static void test_private_on_entry(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();

	add_secrets(t, TINY_USER_STACK);
	tiny_start_at_leaf(t, TINY_USER_STACK, TINY_USER_STACK);
	assert_private(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_PRIVILEGE);

	/* It takes the consent of every level to make a page the user's. */
	*(u64 *)tiny_pte(t, TINY_USER_STACK, 3) ^= TINY_TABLE_USER;
	tiny_sample(t);
	TEST_ASSERT(has_secret(t), "A kernel page was not read");
}

static void test_private_from_kernel_stack(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();

	/* The user's frame pointer in the kernel's first frame, and its page above. */
	add_secrets(t, t->top);
	tiny_poke(t, t->fp, t->top, TINY_CALLER);
	assert_private(t);
	tiny_assert_chain(t, PRIVILEGE, TINY_CALLER);
	tiny_assert_stack(t, OK, { t->sp, t->top });

	/* Each kind of link. */
	add_secrets(t, TINY_USER_STACK);
	tiny_poke(t, t->top - 8, TINY_USER_STACK);
	assert_private(t);
	for (int user = 0; user < 2; user++) {
		gva_t fp = tiny_poke_exception(t, t->top, TINY_CALLER, TINY_USER_STACK, user);

		tiny_start_at_leaf(t, t->top - 512, fp);
		assert_private(t);
		if (user)
			tiny_assert_chain(t, OK, PERF_CONTEXT_GUEST_USER, TINY_CALLER);
		else
			tiny_assert_chain(t, PRIVILEGE, TINY_CALLER);
		tiny_assert_stack(t, OK, { t->sp, t->top });
	}
}

static void test_private_heap(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME(.user = true);

	add_secrets(t, t->code + SZ_1M);
	t->fp = t->code + SZ_1M;
	assert_private(t);
	tiny_assert_chain(t, BAD_FRAME);
}

/* Else exclude_kernel would be no obstacle to a guest's program. */
static void test_private_kernel(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME(.user = true);

	*(u64 *)tiny_pte(t, t->sp, 1) &= ~TINY_PTE_USER;
	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_PRIVILEGE);
}

/* A unikernel may run in kernel mode, and yet mark all its pages as the user's. */
static void test_no_privilege_levels(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();

	*(u64 *)tiny_pte(t, t->sp, 1) |= TINY_PTE_USER;
	*(u64 *)tiny_pte(t, t->code, 1) |= TINY_PTE_USER;
	tiny_expect_frame(t);
}

/* The most that one sample may do. */
#define MAX_TRANSLATIONS	32
#define MAX_LOOKUPS		24
#define MAX_SCAN		SZ_16K
#define MAX_FRAMES		2048

static void assert_cut(struct tiny_vm *t, unsigned int max_callers)
{
	tiny_sample(t);
	TEST_ASSERT_EQ(t->sample.info->chain_status, PERF_GUEST_STATUS_LIMIT);
	TEST_ASSERT(t->sample.nr_guest > 2 && t->sample.nr_guest <= 2 + max_callers,
		    "%lu entries", t->sample.nr_guest);
}

/* Each frame is in another page, but all are the same page of RAM. */
static struct tiny_vm *create_scattered(void)
{
	struct tiny_vm *t = TINY_FRAME();
	gpa_t gpa = tiny_alloc(t, TINY_PAGE);
	gva_t fp = t->top;

	t->fp = fp;
	for (int i = 0; i < 2 * MAX_TRANSLATIONS; i++, fp += TINY_PAGE + 16) {
		tiny_map(t, align_down(fp, TINY_PAGE), gpa, 1, false);
		tiny_poke(t, fp, fp + TINY_PAGE + 16, TINY_CALLER);
	}
	return t;
}

static void test_max_translations(const void *arg)
{
	assert_cut(create_scattered(), MAX_TRANSLATIONS);
}

/* Each frame takes a page of its own, and three tables, that no sample has read yet. */
static void test_max_lookups(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();
	gva_t fp = t->top + BIT_ULL(39);

	t->fp = fp;
	for (int i = 0; i < MAX_TRANSLATIONS; i++, fp += BIT_ULL(39)) {
		tiny_map_new(t, fp, TINY_PAGE, false);
		tiny_poke(t, fp, fp + BIT_ULL(39), TINY_CALLER);
	}
	assert_cut(t, MAX_LOOKUPS / 4);
}

static void test_max_scan(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();

	tiny_map_new(t, t->top, 2 * MAX_SCAN, false);
	tiny_start_at_leaf(t, t->top, 0);
	tiny_poke(t, t->top, t->code);
	tiny_poke(t, t->top + MAX_SCAN, t->code);
	t->attr.guest_kernel_walk = PERF_GUEST_WALK_SCAN;
	assert_cut(t, 1);
}

/* How many of the next 64 samples are throttled. */
static int count_throttled(struct tiny_vm *t)
{
	int nr = 0;

	tiny_sample(t);
	for (int i = 0; i < 64; i++) {
		perf_guest_next(t->event, t->vcpu, &t->sample);
		if (t->sample.info->chain_status != PERF_GUEST_STATUS_THROTTLED)
			continue;

		TEST_ASSERT(t->sample.nr_guest == 2 && t->sample.guest[1] == t->leaf &&
			    t->sample.abi, "Wanted the leaf and the registers");
		nr++;
	}

	perf_guest_close(t->event);
	t->event = NULL;
	return nr;
}

static void test_throttle(const void *arg)
{
	struct tiny_vm *slow = create_scattered(), *deep = TINY_FRAME();
	int nr;

	slow->attr.sample_type &= ~PERF_SAMPLE_STACK_GUEST;
	nr = count_throttled(slow);
	TEST_ASSERT(nr > 4 && nr < 32, "%d slow samples are throttled", nr);

	/* Another guest has its whole share, which covers all that the event may copy. */
	tiny_map_new(deep, deep->top, deep->attr.sample_stack_guest, false);
	TEST_ASSERT_EQ(count_throttled(deep), 0);

	/* Nor is the longest scan too much. */
	deep->attr.sample_type &= ~PERF_SAMPLE_STACK_GUEST;
	deep->attr.guest_kernel_walk = PERF_GUEST_WALK_SCAN;
	TEST_ASSERT_EQ(count_throttled(deep), 0);

	/* The slow one is forgiven as soon as it behaves. */
	tiny_start_at_leaf(slow, slow->sp, slow->sp);
	TEST_ASSERT_EQ(count_throttled(slow), 0);
}

static void sample_largest(struct tiny_vm *t, u64 bits, int nr_siblings)
{
	struct perf_event_attr sibling = {
		.size = sizeof(sibling), .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY,
	};
	struct perf_guest_sample *s = &t->sample;
	struct perf_guest_event *event;

	/* A record this large takes an emulator a while. */
	t->attr.sample_period = 3000000;
	t->attr.sample_type = bits;
	t->attr.disabled = 1;
	event = perf_guest_open(&t->attr, 0);

	/* The kernel refuses a group whose read is over 16K. */
	while (nr_siblings-- && __perf_guest_open(&sibling, 0, event->fd) >= 0)
		;
	TEST_ASSERT_EQ(ioctl(event->fd, PERF_EVENT_IOC_ENABLE, 0), 0);

	/* The parser checks that each field is whole, in samples of the host too. */
	while (!perf_guest_read(event, s))
		;
	t->event = event;
	tiny_next(t);

	if (bits & PERF_SAMPLE_CALLCHAIN_GUEST)
		TEST_ASSERT(s->nr_guest > 2 && s->nr_guest <= 1 + MAX_FRAMES,
			    "%lu entries", s->nr_guest);
	/* The host's user stack gives way to the guest's. */
	if (bits & PERF_SAMPLE_STACK_GUEST) {
		TEST_ASSERT(s->nr_segments && s->segments[0]->valid >= SZ_16K, "Too little stack");
		tiny_assert_stack(t, LIMIT, { t->sp, t->sp + s->segments[0]->valid });
	}

	perf_guest_close(event);
}

static void test_largest(const void *arg)
{
	/* All but what takes special hardware or configuration, or excludes another. */
	const u64 all = (PERF_SAMPLE_MAX - 1) &
			~(PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_AUX | PERF_SAMPLE_CGROUP |
			  PERF_SAMPLE_WEIGHT_STRUCT);
	const u64 mixed = PERF_SAMPLE_GUEST_TYPE | PERF_SAMPLE_STACK_USER;
	struct tiny_vm *t = TINY_FRAME();

	perf_guest_set_sysctl("/proc/sys/kernel/perf_event_max_stack", 8000);
	t->attr.sample_max_stack = 0;
	t->attr.sample_stack_guest = SZ_64K - 8;
	t->attr.sample_stack_user = SZ_64K - 8;
	t->attr.sample_regs_guest = TINY_ALL_REGS;
	t->attr.sample_regs_user = TINY_ALL_REGS;
	t->attr.sample_regs_intr = TINY_ALL_REGS;
	t->attr.guest_max_stacks = PERF_GUEST_MAX_STACKS;
	t->attr.read_format = PERF_FORMAT_MAX - 1;

	/* Frames that overlap, for the most of them in the fewest pages. */
	tiny_map_new(t, t->top, SZ_64K, false);
	for (gva_t fp = t->top; fp < t->top + SZ_64K; fp += 8)
		tiny_poke(t, fp, fp + 8);
	tiny_start_at_leaf(t, t->top, t->top);

	for (u64 bits = mixed; bits; bits = (bits - 1) & mixed) {
		if (bits & PERF_SAMPLE_GUEST_TYPE)
			sample_largest(t, (all & ~mixed) | bits, 0);
	}
	sample_largest(t, all, 1000);
}

int main(int argc, char *argv[])
{
	perf_guest_begin(argc, argv);

	perf_guest_case(test_frame_loop, NULL, "frames: loop");
	perf_guest_case(test_frame_across_pages, &(struct tiny_mode) { }, "frames: across pages");
#ifdef __x86_64__
	perf_guest_case(test_frame_across_pages, &(struct tiny_mode) { .levels = 2 },
			"frames: across pages, 32-bit");
#endif
	perf_guest_case(test_wrap_64, NULL, "frames: end of the address space");
	perf_guest_case(test_marker_as_caller, NULL, "frames: context marker as a caller");
	perf_guest_case(test_marker_as_ip, NULL, "frames: context marker as the IP");

	perf_guest_case(test_around_memslot, NULL, "memory: next to a memslot");
	perf_guest_case(test_not_resident, NULL, "memory: not resident");
	perf_guest_case(test_device_memory, NULL, "memory: a device's");
	perf_guest_case(test_secretmem, NULL, "memory: secret");
	perf_guest_case(test_huge_page, NULL, "memory: a huge page");
	perf_guest_case(test_guest_memfd, NULL, "memory: guest_memfd");
	perf_guest_case(test_guest_memfd_not_shared, NULL, "memory: guest_memfd, not shared");

	perf_guest_case(test_private_in_user_mode, NULL, "privacy: user mode");
	perf_guest_case(test_private_on_entry, NULL, "privacy: kernel mode on a user's stack");
	perf_guest_case(test_private_from_kernel_stack, NULL, "privacy: ways to a user's stack");
	perf_guest_case(test_private_heap, NULL, "privacy: frame pointer into the heap");
	perf_guest_case(test_private_kernel, NULL, "privacy: user mode on a kernel stack");
	perf_guest_case(test_no_privilege_levels, NULL, "privacy: guest without user mode");

	perf_guest_case(test_max_translations, NULL, "limits: translations");
	perf_guest_case(test_max_lookups, NULL, "limits: page lookups");
	perf_guest_case(test_max_scan, NULL, "limits: scan");
	perf_guest_case(test_throttle, NULL, "limits: slow samples");
	perf_guest_case(test_largest, NULL, "limits: largest records");

	perf_guest_end();
}
