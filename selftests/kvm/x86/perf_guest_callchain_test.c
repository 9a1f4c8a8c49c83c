// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sample guests whose callchain and registers are known, and compare.
 */
#include <pthread.h>

#include <asm/perf_regs.h>

#include "tiny_vm.h"

static const struct {
	const char *name;
	struct tiny_mode mode;
} modes[] = {
	{ "no paging",			{ .levels = 0 } },
	{ "32-bit paging",		{ .levels = 2 } },
	{ "32-bit paging, 4M page",	{ .levels = 2, .large = 2 } },
	{ "32-bit paging, PSE-36",	{ .levels = 2, .large = 2, .high = true } },
	{ "PAE",			{ .levels = 3 } },
	{ "PAE, 2M page above 4G",	{ .levels = 3, .large = 2, .high = true } },
	{ "4 levels",			{ .levels = 4 } },
	{ "4 levels, 32-bit code",	{ .levels = 4, .compat = true } },
	{ "4 levels, 2M page",		{ .levels = 4, .large = 2 } },
	{ "4 levels, 1G page",		{ .levels = 4, .large = 3 } },
	{ "5 levels",			{ .levels = 5 } },
	{ "5 levels, 2M page",		{ .levels = 5, .large = 2 } },
};

/* Make the guest's other mode differ, so that taking the wrong hint shows. */
static void sample_with(struct tiny_vm *t, enum perf_guest_walk walk)
{
	u8 other = walk == PERF_GUEST_WALK_LEAF ? PERF_GUEST_WALK_FP : PERF_GUEST_WALK_LEAF;

	t->attr.guest_kernel_walk = t->mode.user ? other : walk;
	t->attr.guest_user_walk = t->mode.user ? walk : other;
	tiny_sample(t);
}

static void test_mode(const void *arg)
{
	struct tiny_vm *t = tiny_create(*(const struct tiny_mode *)arg);
	/* Not a return address, but a scan cannot know. */
	u64 stale = t->code + 1;

	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	t->attr.guest_stack_align = TINY_STACK_SIZE;
	t->attr.guest_text_start = t->code;
	t->attr.guest_text_end = t->code + PAGE_SIZE;
	tiny_poke(t, t->regs.rsp, stale);

	sample_with(t, PERF_GUEST_WALK_FP);
	tiny_assert_calls(t);
	TEST_ASSERT_EQ(t->sample.info->root[0], t->sregs.cr3);
	TEST_ASSERT_EQ(t->sample.info->mode,
		       (t->mode.user ? PERF_GUEST_MODE_USER : 0) |
		       (t->mode.levels ? PERF_GUEST_MODE_PAGING : 0) |
		       (t->word == sizeof(u64) ? PERF_GUEST_MODE_64BIT : 0));

	vcpu_regs_get(t->vcpu, &t->regs);
	tiny_assert_stack(t, OK, { t->regs.rsp, t->top });

	sample_with(t, PERF_GUEST_WALK_SCAN);
	tiny_assert_chain(t, OK, t->callers[0], t->callers[1], t->callers[2], t->callers[3], stale);

	sample_with(t, PERF_GUEST_WALK_LEAF);
	tiny_assert_chain(t, SKIPPED);
}

static u64 guest_returns[3];

/* Asking for its frame address makes the compiler give a function a frame. */
#define GUEST_NOTE_CALLER(i)							\
do {										\
	asm volatile("" : : "r" (__builtin_frame_address(0)));			\
	WRITE_ONCE(guest_returns[i], (u64)__builtin_return_address(0));		\
} while (0)

static noinline void guest_inner(void)
{
	GUEST_NOTE_CALLER(0);
	GUEST_DONE();
	asm volatile("sti; 1: jmp 1b");
}

static noinline void guest_middle(void)
{
	GUEST_NOTE_CALLER(1);
	guest_inner();
	barrier();
}

static noinline void guest_outer(void)
{
	GUEST_NOTE_CALLER(2);
	guest_middle();
	barrier();
}

static void guest_main(void)
{
	guest_outer();
	barrier();
}

static void test_compiled(const void *arg)
{
	struct perf_event_attr attr = perf_guest_attr();
	struct perf_guest_event *event;
	struct perf_guest_sample s;
	struct kvm_vcpu *vcpu;
	struct kvm_vm *vm = vm_create_with_one_vcpu(&vcpu, guest_main);

	vcpu_run(vcpu);
	TEST_ASSERT_EQ(get_ucall(vcpu, NULL), UCALL_DONE);
	sync_global_from_guest(vm, guest_returns);

	/* Let it return from the ucall. */
	event = perf_guest_open(&attr, 0);
	do {
		perf_guest_next(event, vcpu, &s);
	} while (memcmp(addr_gva2hva(vm, s.ip), "\xeb\xfe", 2));

	TEST_ASSERT(s.nr_guest >= 2 + ARRAY_SIZE(guest_returns), "%lu entries", s.nr_guest);
	for (int i = 0; i < ARRAY_SIZE(guest_returns); i++)
		TEST_ASSERT_EQ(s.guest[2 + i], guest_returns[i]);
}

static void test_regs(const void *arg)
{
	struct tiny_vm *t = tiny_create(*(const struct tiny_mode *)arg);
	u64 mask = t->word == sizeof(u64) ? -1ULL : -1U;
	struct kvm_regs *r = &t->regs;
	__u64 *gprs[PERF_REG_X86_64_MAX] = {
		&r->rax, &r->rbx, &r->rcx, &r->rdx, &r->rsi, &r->rdi, &r->rbp, &r->rsp,
		[PERF_REG_X86_R8] =
		&r->r8, &r->r9, &r->r10, &r->r11, &r->r12, &r->r13, &r->r14, &r->r15,
	};
	const u64 *got = t->sample.regs;

	tiny_start_at_leaf(t, 0, 0);
	for (int i = 0; i < ARRAY_SIZE(gprs); i++) {
		if (gprs[i])
			*gprs[i] = 0x0101010101010101 * (i + 1);
	}

	/* Ask for every register that the kernel admits to. */
	for (int i = 0; i < 64; i++) {
		struct perf_event_attr attr = t->attr;
		int fd;

		attr.sample_regs_guest = BIT_ULL(i);
		fd = __perf_guest_open(&attr, 0, -1);
		if (fd >= 0) {
			t->attr.sample_regs_guest |= BIT_ULL(i);
			close(fd);
		}
	}
	tiny_sample(t);

	for (int i = 0; i < (t->word == sizeof(u64) ? ARRAY_SIZE(gprs) : PERF_REG_X86_R8); i++) {
		if (gprs[i])
			TEST_ASSERT_EQ(got[i], *gprs[i] & mask);
	}
	TEST_ASSERT_EQ(got[PERF_REG_X86_IP], t->leaf);
	TEST_ASSERT_EQ(got[PERF_REG_X86_FLAGS] & ~X86_EFLAGS_RF, r->rflags);
	TEST_ASSERT_EQ(got[PERF_REG_X86_CS], t->sregs.cs.selector);
	TEST_ASSERT_EQ(got[PERF_REG_X86_SS], t->sregs.ss.selector);
}

static void test_entry(const void *arg)
{
	struct tiny_vm *t = tiny_create(*(const struct tiny_mode *)arg);
	bool lstar = t->mode.levels > 3;

	tiny_sample(t);
	TEST_ASSERT_EQ(t->sample.info->entry_kind, PERF_GUEST_ENTRY_NONE);

	vcpu_set_msr(t->vcpu, MSR_LSTAR, 0xffffffff81234560);
	vcpu_set_msr(t->vcpu, MSR_IA32_SYSENTER_EIP, 0xc1234560);
	tiny_sample(t);
	TEST_ASSERT_EQ(t->sample.info->entry, lstar ? 0xffffffff81234560 : 0xc1234560);
	TEST_ASSERT_EQ(t->sample.info->entry_kind,
		       lstar ? PERF_GUEST_ENTRY_X86_LSTAR : PERF_GUEST_ENTRY_X86_SYSENTER);
}

static void test_ids(const void *arg)
{
	struct tiny_vm *a = TINY_VM(.levels = 4), *b = TINY_VM(.levels = 4, .vcpu_id = 7);
	u64 id;

	tiny_sample(a);
	id = a->sample.info->vm_id;
	TEST_ASSERT_EQ(a->sample.info->vcpu_id, 0);

	tiny_sample(b);
	TEST_ASSERT(b->sample.info->vm_id != id, "Two VMs share an id");
	TEST_ASSERT_EQ(b->sample.info->vcpu_id, 7);

	tiny_sample(a);
	TEST_ASSERT_EQ(a->sample.info->vm_id, id);
}

static void test_sample_bits(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);

	for (u64 bits = PERF_SAMPLE_GUEST_TYPE; bits; bits = (bits - 1) & PERF_SAMPLE_GUEST_TYPE) {
		t->attr.sample_type = PERF_SAMPLE_IP | bits;
		if (bits & PERF_SAMPLE_CALLCHAIN_GUEST)
			t->attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
		tiny_sample(t);

		vcpu_regs_get(t->vcpu, &t->regs);
		if (bits & PERF_SAMPLE_CALLCHAIN_GUEST)
			tiny_assert_calls(t);
		else
			TEST_ASSERT_EQ(t->sample.info->chain_status, PERF_GUEST_STATUS_SKIPPED);
		if (bits & PERF_SAMPLE_STACK_GUEST)
			tiny_assert_stack(t, OK, { t->regs.rsp, t->top });
		else
			tiny_assert_stack(t, SKIPPED);
	}
}

static void test_max_stack(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);

	for (int max = 1; max <= 1 + TINY_DEPTH; max += 2) {
		u8 status = max > TINY_DEPTH ? PERF_GUEST_STATUS_OK : PERF_GUEST_STATUS_LIMIT;

		t->attr.sample_max_stack = max;
		sample_with(t, PERF_GUEST_WALK_FP);
		__tiny_assert_chain(t, status, t->callers, max - 1);
		sample_with(t, PERF_GUEST_WALK_SCAN);
		__tiny_assert_chain(t, status, t->callers, max - 1);
	}
}

static void test_exclude_callchain(const void *arg)
{
	struct tiny_vm *t = tiny_create(*(const struct tiny_mode *)arg);

	t->attr.exclude_callchain_kernel = t->mode.user;
	t->attr.exclude_callchain_user = !t->mode.user;
	tiny_sample(t);
	tiny_assert_calls(t);

	t->attr.exclude_callchain_kernel = !t->mode.user;
	t->attr.exclude_callchain_user = t->mode.user;
	tiny_sample(t);
	tiny_assert_chain(t, SKIPPED);
}

/* exclude_user and exclude_kernel go by the guest's mode, not by the host's. */
static void test_exclude_mode(const void *arg)
{
	struct tiny_vm *t = tiny_create(*(const struct tiny_mode *)arg);
	struct perf_event_attr attr = t->attr;
	struct perf_guest_event *excluding;
	struct perf_guest_sample s;

	attr.exclude_user = t->mode.user;
	attr.exclude_kernel = !t->mode.user;
	excluding = perf_guest_open(&attr, 0);

	t->attr.exclude_user = !t->mode.user;
	t->attr.exclude_kernel = t->mode.user;
	tiny_sample(t);

	for (int i = 0; i < 8; i++) {
		tiny_next(t);
		tiny_assert_calls(t);

		while (perf_guest_read(excluding, &s)) {
			if (!s.in_guest)
				continue;

			/* A PMU can skid into the other mode, which must then stay hidden. */
			TEST_ASSERT(!perf_guest_attr_is_clock(&attr), "An excluded sample");
			TEST_ASSERT_EQ(s.info->chain_status, PERF_GUEST_STATUS_EXCLUDED);
			TEST_ASSERT_EQ(s.nr_guest, 0);
		}
	}
}

static void test_exclude_host(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);
	struct perf_guest_sample s;
	struct timespec start;

	t->attr.type = PERF_TYPE_SOFTWARE;
	t->attr.config = PERF_COUNT_SW_TASK_CLOCK;
	t->attr.exclude_host = 1;
	tiny_sample(t);
	tiny_assert_calls(t);

	clock_gettime(CLOCK_MONOTONIC, &start);
	while (timespec_to_ns(timespec_elapsed(start)) < 20 * t->attr.sample_period)
		;
	while (perf_guest_read(t->event, &s))
		TEST_ASSERT(s.in_guest, "A sample of the host");
}

static void *sample_in_thread(void *t)
{
	tiny_next(t);
	return NULL;
}

static void test_inherit(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);
	pthread_t thread;
	int fd;

	/* An inherited event can be mapped only if it is bound to a CPU. */
	t->attr.inherit = 1;
	fd = syscall(__NR_perf_event_open, &t->attr, 0, pin_self_to_any_cpu(), -1, 0);
	TEST_ASSERT(fd >= 0, "perf_event_open() failed");
	t->event = perf_guest_map(&t->attr, fd);

	TEST_ASSERT_EQ(pthread_create(&thread, NULL, sample_in_thread, t), 0);
	pthread_join(thread, NULL);
	tiny_assert_calls(t);
}

static void test_stack_segment(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 2);

	t->sregs.ss.base = 0x12345000;
	t->regs.rsp -= t->sregs.ss.base;
	tiny_sample(t);
	tiny_assert_calls(t);

	vcpu_regs_get(t->vcpu, &t->regs);
	tiny_assert_stack(t, OK, { t->regs.rsp, t->top - t->sregs.ss.base });
}

static void test_16bit(const void *arg)
{
	for (int code = 0; code < 2; code++) {
		struct tiny_vm *t = TINY_VM(.levels = 0);

		t->sregs.cs.db = !code;
		t->sregs.ss.db = code;
		t->sregs.cs.base = t->code;
		t->leaf -= t->code;
		tiny_start_at_leaf(t, t->top - 64, t->top - 64);
		tiny_sample(t);
		tiny_assert_nothing(t, PERF_GUEST_STATUS_UNSUPPORTED);
		perf_guest_close(t->event);
	}
}

static void test_zero_return(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);
	gva_t fp = t->top - 256;

	tiny_poke(t, fp, fp + 16, 0x111, fp + 32, 0, 0, 0x333);
	tiny_start_at_leaf(t, fp, fp);
	tiny_sample(t);
	tiny_assert_chain(t, OK, 0x111);
}

/* Linux's struct pt_regs, at which it points the frame pointer, plus one. */
#define PT_REGS_BP	32
#define PT_REGS_SIZE	168

static gva_t poke_pt_regs(struct tiny_vm *t, gva_t end, u64 ip, gva_t fp, bool user)
{
	tiny_poke_iret(t, end, ip, fp, user);
	tiny_poke(t, end - PT_REGS_SIZE + PT_REGS_BP, fp);
	return end - PT_REGS_SIZE + 1;
}

/* An interrupt, handled on a stack of its own, in a system call. */
static void test_interrupt(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);
	gva_t irq = t->top + SZ_1M, task = t->top - 512;

	tiny_map_new(t, irq, PAGE_SIZE, false);
	tiny_poke(t, task, poke_pt_regs(t, t->top, 0x444, 0x7000, true), 0x333);
	/* These registers span two pages. */
	tiny_poke(t, irq, poke_pt_regs(t, t->top - PAGE_SIZE + 16, 0x222, task, false), 0x111);
	tiny_start_at_leaf(t, irq, irq);

	tiny_sample(t);
	tiny_assert_chain(t, OK, 0x111, 0x222, 0x333, PERF_CONTEXT_GUEST_USER, 0x444);

	t->attr.sample_max_stack = 4;
	tiny_sample(t);
	tiny_assert_chain(t, LIMIT, 0x111, 0x222, 0x333);

	t->attr.exclude_callchain_user = 1;
	tiny_sample(t);
	tiny_assert_chain(t, OK, 0x111, 0x222, 0x333);

	t->attr.guest_max_stacks = 1;
	tiny_sample(t);
	tiny_assert_chain(t, LIMIT, 0x111);
}

static void test_scan_range(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);

	t->attr.guest_text_start = 0x1000;
	t->attr.guest_text_end = 0x2000;
	tiny_poke(t, t->top - 264, 0x1234, 0xfff, 0x1000, 0x1fff, 0x2000, t->code);
	tiny_start_at_leaf(t, t->top - 256, 0);
	sample_with(t, PERF_GUEST_WALK_SCAN);
	tiny_assert_chain(t, OK, 0x1000, 0x1fff);
}

static void test_scan_default(const void *arg)
{
	struct tiny_vm *t = tiny_create(*(const struct tiny_mode *)arg);
	/* Linux's text and modules, else what is near the IP. */
	u64 text = t->code + (t->mode.user ? SZ_1M : t->word == sizeof(u64) ? SZ_1G : SZ_256M);

	tiny_poke(t, t->top - 256, 1, t->top, text, t->code - SZ_256M, t->code - SZ_1M);
	tiny_start_at_leaf(t, t->top - 256, 0);
	sample_with(t, PERF_GUEST_WALK_SCAN);
	tiny_assert_chain(t, OK, text, t->code - SZ_1M);
}

static void test_scan_link(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);
	gva_t irq_top = t->top + SZ_1M, task = t->top - 256;

	tiny_map_new(t, irq_top - PAGE_SIZE, PAGE_SIZE, false);
	tiny_poke(t, irq_top - 16, t->code + 1, task);
	tiny_poke(t, task, t->code + 2);
	tiny_start_at_leaf(t, irq_top - 16, 0);

	/* The size of the copy is no limit to the scan. */
	t->attr.sample_stack_guest = 8;
	sample_with(t, PERF_GUEST_WALK_SCAN);
	tiny_assert_chain(t, OK, t->code + 1, t->code + 2);
	tiny_assert_stack(t, LIMIT, { irq_top - 16, irq_top - 8 });
}

int main(int argc, char *argv[])
{
	const struct tiny_mode kernel64 = { .levels = 4 }, user64 = { .levels = 4, .user = true };
	const struct tiny_mode kernel32 = { .levels = 3 };
	const struct tiny_mode user32 = { .levels = 4, .compat = true, .user = true };

	perf_guest_begin(argc, argv);

	for (int i = 0; i < ARRAY_SIZE(modes); i++) {
		struct tiny_mode mode = modes[i].mode;

		perf_guest_case(test_mode, &mode, "%s, kernel mode", modes[i].name);
		mode.user = true;
		perf_guest_case(test_mode, &mode, "%s, user mode", modes[i].name);
	}

	perf_guest_case(test_compiled, NULL, "compiled code");
	perf_guest_case(test_stack_segment, NULL, "stack segment with a base");
	perf_guest_case(test_16bit, NULL, "16-bit code or stack");
	perf_guest_case(test_zero_return, NULL, "return address of 0");
	perf_guest_case(test_interrupt, NULL, "interrupt frames");

	perf_guest_case(test_scan_range, NULL, "scan, text range");
	perf_guest_case(test_scan_default, &kernel64, "scan, no hint, 64-bit kernel");
	perf_guest_case(test_scan_default, &kernel32, "scan, no hint, 32-bit kernel");
	perf_guest_case(test_scan_default, &user64, "scan, no hint, user mode");
	perf_guest_case(test_scan_link, NULL, "scan, linked stacks");

	perf_guest_case(test_regs, &kernel64, "registers, 64-bit");
	perf_guest_case(test_regs, &user32, "registers, 32-bit");
	perf_guest_case(test_entry, &user32, "entry point, LSTAR");
	perf_guest_case(test_entry, &kernel32, "entry point, SYSENTER");
	perf_guest_case(test_ids, NULL, "VM and vCPU ids");

	perf_guest_case(test_sample_bits, NULL, "each mix of guest sample bits");
	perf_guest_case(test_max_stack, NULL, "sample_max_stack");
	perf_guest_case(test_exclude_callchain, &kernel64, "exclude_callchain_kernel");
	perf_guest_case(test_exclude_callchain, &user64, "exclude_callchain_user");
	perf_guest_case(test_exclude_mode, &kernel64, "exclude_kernel");
	perf_guest_case(test_exclude_mode, &user64, "exclude_user");
	perf_guest_case(test_exclude_host, NULL, "exclude_host");
	perf_guest_case(test_inherit, NULL, "inherit");

	perf_guest_end();
}
