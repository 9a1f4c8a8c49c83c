// SPDX-License-Identifier: GPL-2.0-only
/*
 * Check that a sample of the host which handles an exit has the guest code that
 * caused the exit, and that no other sample of the host has.
 */
#include "tiny_vm.h"

/* Each is an instruction of two bytes, in a loop. */
#define DO_OUT		"\xe6\x80\xeb\xfc"	/* out %al, $0x80 */
#define DO_STORE	"\x88\x07\xeb\xfc"	/* mov %al, (%rdi) */
#define DO_CPUID	"\x0f\xa2\xeb\xfc"	/* cpuid */
#define DO_HLT		"\x90\xf4\xeb\xfc"	/* nop; hlt */

static struct tiny_vm *create(struct tiny_mode mode, const char *leaf)
{
	struct tiny_vm *t = tiny_create(mode);

	tiny_set_leaf(t, leaf, 4);
	tiny_load(t);
	return t;
}

#define CREATE(leaf, ...) create((struct tiny_mode) { __VA_ARGS__ }, leaf)

static void set_tracepoint(struct tiny_vm *t, const char *name)
{
	if (!perf_guest_attr_tracepoint(&t->attr, name))
		perf_guest_skip("No such tracepoint");
}

static void open_tracepoint(struct tiny_vm *t, const char *name)
{
	set_tracepoint(t, name);
	t->event = perf_guest_open(&t->attr, 0);
}

static void assert_host_then_guest(struct tiny_vm *t)
{
	TEST_ASSERT_EQ(t->sample.cpumode, PERF_RECORD_MISC_KERNEL);
	TEST_ASSERT(t->sample.nr_host > 2 && t->sample.host[0] == PERF_CONTEXT_KERNEL,
		    "No frames of the host");
	tiny_assert_calls(t);
}

/* The next sample with a guest block has no guest frame, for this reason. */
static void assert_next_lacks_state(struct tiny_vm *t, u8 status)
{
	perf_guest_next(t->event, t->vcpu, &t->sample);
	TEST_ASSERT_EQ(t->sample.info->chain_status, status);
	TEST_ASSERT_EQ(t->sample.nr_guest, 0);
}

static void assert_only_host(struct tiny_vm *t)
{
	int nr = 0;

	for (; perf_guest_read(t->event, &t->sample); nr++)
		TEST_ASSERT(!t->sample.info, "Guest data in a sample of the host");
	TEST_ASSERT(nr, "No sample");
}

static const struct exit {
	const char *tracepoint, *leaf;
	/* The page that DO_STORE writes to. */
	gpa_t gpa;
	bool user;
} exits[] = {
	{ "kvm/kvm_exit", DO_CPUID },
	{ "kvm/kvm_exit", DO_CPUID, .user = true },
	{ "kvm/kvm_entry", DO_CPUID },
	{ "kvm/kvm_pio", DO_OUT },
	{ "kvm/kvm_mmio", DO_STORE, TINY_HOLE },
	{ "kvm/kvm_page_fault", DO_STORE, TINY_RAM },
	{ "kvm/kvm_page_fault", DO_STORE, TINY_RAM, .user = true },
};

static void test_tracepoint(const void *arg)
{
	const struct exit *exit = arg;
	struct tiny_vm *t = CREATE(exit->leaf, .levels = 4, .user = exit->user);

	t->regs.rdi = t->code + SZ_1M;
	tiny_map(t, t->regs.rdi, exit->gpa, 1, exit->user);
	tiny_load(t);

	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	open_tracepoint(t, exit->tracepoint);
	tiny_next(t);
	assert_host_then_guest(t);

	vcpu_regs_get(t->vcpu, &t->regs);
	tiny_assert_stack(t, OK, { t->regs.rsp, t->top });
}

/* KVM counts as "in the guest" while it takes the interrupt that ended one. */
static void test_tracepoint_in_interrupt(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);

	open_tracepoint(t, "timer/hrtimer_expire_entry");
	for (int i = 0; i < 8; i++) {
		tiny_next(t);
		TEST_ASSERT_EQ(t->sample.cpumode, PERF_RECORD_MISC_KERNEL);
		tiny_assert_calls(t);
	}
}

static void test_max_stack(const void *arg)
{
	struct tiny_vm *t = CREATE(DO_OUT, .levels = 4);

	t->attr.sample_max_stack = 3;
	open_tracepoint(t, "kvm/kvm_pio");
	tiny_next(t);
	tiny_assert_chain(t, LIMIT);
}

/* The parser takes PERF_CONTEXT_USER_DEFERRED for a stray marker. */
static void test_defer_callchain(const void *arg)
{
	struct tiny_vm *t = CREATE(DO_OUT, .levels = 4);

	t->attr.defer_callchain = 1;
	open_tracepoint(t, "kvm/kvm_pio");
	tiny_next(t);
	assert_host_then_guest(t);
}

static void test_on_exit(const void *arg)
{
	struct tiny_vm *t = CREATE(DO_CPUID, .levels = 4);
	struct perf_guest_event *without = perf_guest_open(&t->attr, 0);
	struct perf_guest_sample s;

	t->attr.guest_flags = PERF_GUEST_ON_EXIT;
	t->event = perf_guest_open(&t->attr, 0);

	for (int nr = 0; nr < 8; nr += !t->sample.in_guest) {
		tiny_next(t);
		tiny_assert_calls(t);
		if (!t->sample.in_guest)
			TEST_ASSERT(t->sample.nr_host, "No frames of the host");

		while (perf_guest_read(without, &s))
			TEST_ASSERT(s.in_guest || !s.info, "Guest data that was not asked for");
	}
}

static void test_halted(const void *arg)
{
	struct tiny_vm *t = CREATE(DO_HLT, .levels = 4, .irqchip = true);

	open_tracepoint(t, "kvm/kvm_vcpu_wakeup");
	assert_next_lacks_state(t, PERF_GUEST_STATUS_HALTED);
}

/* kvm_fpu is the first thing that KVM_RUN hits. */
static void test_stale(const void *arg)
{
	struct tiny_vm *t = CREATE(DO_OUT, .levels = 4);

	open_tracepoint(t, "kvm/kvm_fpu");
	assert_next_lacks_state(t, PERF_GUEST_STATUS_NO_STATE);
	tiny_next(t);
	perf_guest_close(t->event);

	/* With no event, nobody sees these exits. */
	t->regs.rip = t->leaf + 4;
	memcpy(tiny_hva(t, t->regs.rip), DO_OUT, 4);
	vcpu_run_complete_io(t->vcpu);
	tiny_load(t);
	while (perf_guest_run_slice(t->vcpu))
		;

	/* If the system has another such event, the state is not stale but known. */
	open_tracepoint(t, "kvm/kvm_fpu");
	perf_guest_next(t->event, t->vcpu, &t->sample);
	TEST_ASSERT(!t->sample.nr_guest || t->sample.guest[1] == t->regs.rip, "Stale state");
}

static void test_exclude_user(const void *arg)
{
	struct tiny_vm *kernel = CREATE(DO_OUT, .levels = 4);
	struct tiny_vm *user = CREATE(DO_OUT, .levels = 4, .user = true);

	kernel->attr.exclude_user = 1;
	open_tracepoint(kernel, "kvm/kvm_pio");
	tiny_next(kernel);
	assert_host_then_guest(kernel);

	user->attr.exclude_user = 1;
	open_tracepoint(user, "kvm/kvm_pio");
	assert_next_lacks_state(user, PERF_GUEST_STATUS_EXCLUDED);
}

static void test_other_ioctl(const void *arg)
{
	struct tiny_vm *t = CREATE(DO_OUT, .levels = 4);

	open_tracepoint(t, "kvm/kvm_write_tsc_offset");
	while (perf_guest_run_slice(t->vcpu))
		;
	perf_guest_discard(t->event);

	TEST_ASSERT_EQ(_vcpu_set_msr(t->vcpu, MSR_IA32_TSC, 0), 1);
	assert_only_host(t);
}

static void test_switch(const void *arg)
{
	struct tiny_vm *t = CREATE(DO_OUT, .levels = 4);

	open_tracepoint(t, "kvm/kvm_pio");
	perf_guest_set_sysctl(PERF_GUEST_SYSCTL, 0);
	while (perf_guest_run_slice(t->vcpu))
		;
	assert_only_host(t);
}

static void test_protected(const void *arg)
{
	struct tiny_vm *t = CREATE(DO_OUT, .levels = 4, .vm_type = KVM_X86_SW_PROTECTED_VM);

	open_tracepoint(t, "kvm/kvm_pio");
	tiny_next(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_PROTECTED);
}

/* Such a guest cannot run, so only its exits can be sampled. */
static void test_cr3_outside_ram(const void *arg)
{
	struct tiny_vm *t = TINY_VM(.levels = 4);

	t->sregs.cr3 = TINY_HOLE;
	tiny_start_at_leaf(t, t->regs.rsp, t->regs.rsp);
	tiny_load(t);

	open_tracepoint(t, "kvm/kvm_exit");
	while (!perf_guest_read(t->event, &t->sample))
		perf_guest_run_slice(t->vcpu);

	TEST_ASSERT(t->sample.info, "No guest data");
	tiny_assert_nothing(t, PERF_GUEST_STATUS_UNREADABLE);
	TEST_ASSERT_EQ(t->sample.guest[1], t->leaf);
}

int main(int argc, char *argv[])
{
	perf_guest_begin(argc, argv);

	for (int i = 0; i < ARRAY_SIZE(exits); i++)
		perf_guest_case(test_tracepoint, &exits[i], "%s, %s mode", exits[i].tracepoint,
				exits[i].user ? "user" : "kernel");

	perf_guest_case(test_tracepoint_in_interrupt, NULL, "tracepoint in an interrupt");
	perf_guest_case(test_on_exit, NULL, "PERF_GUEST_ON_EXIT");
	perf_guest_case(test_max_stack, NULL, "sample_max_stack leaves room for the guest's IP");
	perf_guest_case(test_defer_callchain, NULL, "defer_callchain");
	perf_guest_case(test_cr3_outside_ram, NULL, "CR3 outside RAM");
	perf_guest_case(test_protected, NULL, "protected type of VM");

	perf_guest_case(test_halted, NULL, "no state: halted");
	perf_guest_case(test_exclude_user, NULL, "no state: exclude_user");
	perf_guest_case(test_stale, NULL, "no state: no exit since the event was opened");

	perf_guest_case(test_other_ioctl, NULL, "no guest data: outside KVM_RUN");
	perf_guest_case(test_switch, NULL, "no guest data: perf_event_guest_callchain is 0");

	perf_guest_end();
}
