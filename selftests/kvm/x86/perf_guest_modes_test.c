// SPDX-License-Identifier: GPL-2.0-only
/*
 * The limits to sampling a guest that are particular to x86: its paging rules,
 * and the modes and types of VM that are off limits.
 */
#include "apic.h"
#include "svm_util.h"
#include "tiny_vm.h"
#include "vmx.h"

/* The bits that index the page tables are those of a good stack. */
static void test_non_canonical(const void *arg)
{
	struct tiny_vm *t = tiny_create_frame(*(const struct tiny_mode *)arg);
	gva_t sp = t->sp ^ BIT_ULL(PAGE_SHIFT + 9 * t->mode.levels);

	tiny_start_at_leaf(t, sp, sp);
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_UNMAPPED);
}

static void test_wrap_32(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME(.compat = true);

	tiny_map_new(t, SZ_4G - PAGE_SIZE, 2 * PAGE_SIZE, false);
	tiny_start_at_leaf(t, SZ_4G - 64, SZ_4G - 4);
	tiny_poke(t, SZ_4G - 4, 0, TINY_CALLER);
	tiny_sample(t);
	tiny_assert_chain(t, UNMAPPED);
	tiny_assert_stack(t, OK, { SZ_4G - 64, SZ_4G });
}

/* Flip some bits in an entry that the stack depends on, and the code does not. */
static const struct bad_entry {
	const char *name;
	struct tiny_mode mode;
	int level;
	u64 flip;
	u8 status;
	u64 efer;
} bad_entries[] = {
#define UNMAPPED	PERF_GUEST_STATUS_UNMAPPED
#define UNREADABLE	PERF_GUEST_STATUS_UNREADABLE
#define OK		PERF_GUEST_STATUS_OK
	{ "page not present",		{ },		1, TINY_PTE_PRESENT, UNMAPPED },
	{ "table not present",		{ 2 },		2, TINY_PTE_PRESENT, UNMAPPED },
	{ "address too wide",		{ },		2, BIT_ULL(51), UNMAPPED },
	{ "bit 62 with PAE",		{ 3 },		1, BIT_ULL(62), UNMAPPED },
	{ "bit 62 with 4 levels",	{ },		1, BIT_ULL(62), OK },
	{ "NX without EFER.NX",		{ },		3, TINY_PTE_NX, UNMAPPED },
	{ "NX with EFER.NX",		{ },		3, TINY_PTE_NX, OK, EFER_NX },
	{ "PS without CR4.PSE",		{ 2 },		2, TINY_PTE_LARGE, OK },
	{ "unaligned 2M page",		{ 4, 2 },	2, BIT(13), UNMAPPED },
	{ "unaligned 4M page",		{ 2, 2 },	2, BIT(21), UNMAPPED },
	{ "U/S in a PDPTE",		{ 3, .user = true }, 3, TINY_PTE_USER, UNMAPPED },
	{ "table outside RAM",		{ },		3, SZ_1G, UNREADABLE },
	{ "page outside RAM",		{ },		1, SZ_1G, UNREADABLE },
#undef OK
#undef UNREADABLE
#undef UNMAPPED
};

static void test_bad_entry(const void *arg)
{
	const struct bad_entry *bad = arg;
	struct tiny_vm *t = tiny_create_frame(bad->mode);

	if (bad->flip == BIT_ULL(51) && kvm_cpu_property(X86_PROPERTY_MAX_PHY_ADDR) > 51)
		perf_guest_skip("No address bit is reserved");

	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	t->arch.sregs.efer |= bad->efer;
	tiny_expect_frame(t);

	*(u64 *)tiny_pte(t, t->sp, bad->level) ^= bad->flip;
	tiny_sample(t);
	if (bad->status)
		tiny_assert_nothing(t, bad->status);
	else
		tiny_assert_chain(t, OK, TINY_CALLER);
}

static void test_page_at_level_4(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();
	gva_t base = align_down(t->top, BIT_ULL(39)), sp = base + tiny_gpa(t, t->sp);

	tiny_map(t, base, 0, 4, false);
	tiny_start_at_leaf(t, sp, sp);
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_UNMAPPED);
}

/* Make the root its own table at each level, and the stack as well. */
static void test_table_loop(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();
	gva_t root = BIT_ULL(39) | BIT_ULL(30) | BIT_ULL(21) | BIT_ULL(12);

	*(u64 *)tiny_pte(t, root, 4) = t->arch.sregs.cr3 | TINY_PTE_PRESENT;
	tiny_map(t, root, t->arch.sregs.cr3, 1, false);
	tiny_poke(t, root + 64, 0, TINY_CALLER - 1);
	tiny_start_at_leaf(t, root + 64, root + 64);
	tiny_sample(t);
	tiny_assert_chain(t, OK, TINY_CALLER - 1);
}

/* VMX has memslots for these that are none of the guest's RAM. */
static void test_internal_memslots(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME(.irqchip = true);

	vm_ioctl(t->vm, KVM_SET_TSS_ADDR, (void *)TINY_HOLE);
	tiny_map(t, t->top - PAGE_SIZE, TINY_HOLE, 1, false);
	tiny_expect_unreadable(t);
	tiny_map(t, t->top - PAGE_SIZE, APIC_DEFAULT_GPA, 1, false);
	tiny_expect_unreadable(t);
}

/* This matters to events that overflow in NMI, while PKRU is the guest's. */
static void test_pkru(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();

	if (!kvm_cpu_has(X86_FEATURE_PKU))
		perf_guest_skip("No protection keys");

	t->arch.sregs.cr4 |= X86_CR4_PKE;
	t->arch.regs.rax = -1U;
	tiny_set_code(t, t->leaf, "\x0f\x01\xef\xeb\xfe", 5);	/* wrpkru; jmp . */
	t->leaf += 3;
	tiny_expect_frame(t);

	/* Make KVM forget the page, in case it looked it up before WRPKRU. */
	TEST_ASSERT_EQ(mprotect(tiny_hva(t, t->top - PAGE_SIZE), PAGE_SIZE, PROT_READ), 0);
	tiny_expect_frame(t);

	/* The guest has kept its value. */
	tiny_set_code(t, t->leaf, "\x0f\x01\xee\xeb\xfe", 5);	/* rdpkru; jmp . */
	t->leaf += 3;
	tiny_sample(t);
	TEST_ASSERT_EQ(t->sample.regs[PERF_REG_X86_AX], -1U);
}

/*
 * The library checks that a refusal comes with no registers, roots or entry.
 *
 * KVM tells SEV-ES, SNP and TDX VMs by their type, as it does this one,
 * which is the only such type that needs no special hardware.
 */
static void test_protected(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME(.vm_type = KVM_X86_SW_PROTECTED_VM);

	vcpu_set_msr(t->vcpu, MSR_LSTAR, t->code);
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_PROTECTED);
}

/* Enter SMM as a migrated vCPU does, so that there is a good stack to refuse. */
static void test_smm(const void *arg)
{
	struct tiny_vm *t = TINY_FRAME();
	struct kvm_vcpu_events events;

	if (!kvm_has_cap(KVM_CAP_X86_SMM))
		perf_guest_skip("No SMM");

	vm_set_user_memory_region(t->vm, BIT(16), 0, TINY_RAM, TINY_RAM_SIZE,
				  addr_gpa2hva(t->vm, TINY_RAM));
	tiny_expect_frame(t);

	vcpu_events_get(t->vcpu, &events);
	events.flags |= KVM_VCPUEVENT_VALID_SMM;
	events.smi.smm = 1;
	vcpu_events_set(t->vcpu, &events);
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_SMM);
}

extern const u8 l2_spin[];

static void l2_main(void)
{
	asm volatile("sti; l2_spin: jmp l2_spin");
}

static void l1_main(void *data)
{
	if (this_cpu_has(X86_FEATURE_VMX)) {
		GUEST_ASSERT(prepare_for_vmx_operation(data));
		GUEST_ASSERT(load_vmcs(data));
		prepare_vmcs(data, l2_main);
		vmlaunch();
	} else {
		struct svm_test_data *svm = data;

		generic_svm_setup(svm, l2_main);
		run_guest(svm->vmcb, svm->vmcb_gpa);
	}
	GUEST_FAIL("L2 exited");
}

static void test_nested(const void *arg)
{
	struct perf_event_attr attr = perf_guest_attr();
	struct perf_guest_event *event;
	struct perf_guest_sample s;
	struct kvm_vcpu *vcpu;
	struct kvm_vm *vm;
	gva_t data;

	if (!kvm_cpu_has(X86_FEATURE_VMX) && !kvm_cpu_has(X86_FEATURE_SVM))
		perf_guest_skip("No nested virtualization");

	vm = vm_create_with_one_vcpu(&vcpu, l1_main);
	if (kvm_cpu_has(X86_FEATURE_VMX))
		vcpu_alloc_vmx(vm, &data);
	else
		vcpu_alloc_svm(vm, &data);
	vcpu_args_set(vcpu, 1, data);

	event = perf_guest_open(&attr, 0);
	do {
		perf_guest_next(event, vcpu, &s);
	} while (s.ip != (u64)l2_spin);

	TEST_ASSERT_EQ(s.info->chain_status, PERF_GUEST_STATUS_NESTED);
	TEST_ASSERT_EQ(s.nr_guest, 2);
}

/* Such a guest cannot run, so only its exits can be sampled. */
static void test_cr3_outside_ram(const void *arg)
{
	struct tiny_vm *t = TINY_VM();

	t->arch.sregs.cr3 = TINY_HOLE;
	tiny_start_at_leaf(t, t->sp, t->sp);
	tiny_load(t);

	tiny_open_tracepoint(t, "kvm/kvm_exit");
	while (!perf_guest_read(t->event, &t->sample))
		perf_guest_run_slice(t->vcpu);

	TEST_ASSERT(t->sample.info, "No guest data");
	tiny_assert_nothing(t, PERF_GUEST_STATUS_UNREADABLE);
	TEST_ASSERT_EQ(t->sample.guest[1], t->leaf);
}

static struct tiny_vm *create_pio(struct tiny_mode mode, const char *tracepoint)
{
	struct tiny_vm *t = tiny_create(mode);

	tiny_set_code(t, t->leaf, "\xe6\x80\xeb\xfc", 4);	/* out %al, $0x80 */
	tiny_load(t);
	tiny_open_tracepoint(t, tracepoint);
	return t;
}

/* By the time of this tracepoint, KVM may have skipped the instruction. */
static void test_pio(const void *arg)
{
	struct tiny_vm *t = create_pio(*(const struct tiny_mode *)arg, "kvm/kvm_pio");

	tiny_next(t);
	if (t->mode.vm_type)
		tiny_assert_nothing(t, PERF_GUEST_STATUS_PROTECTED);
	else
		tiny_assert_calls(t);
}

/* Wherever a sample hits, its IP and its frame pointer are those of the same exit. */
static void test_alternating_exits(const void *arg)
{
	/* cpuid; xchg %rbp, %rsi; cpuid; xchg %rbp, %rsi; jmp */
	static const char code[] = "\x0f\xa2\x48\x87\xee\x0f\xa2\x48\x87\xee\xeb\xf4";
	struct tiny_vm *t = TINY_FRAME();
	struct perf_guest_sample *s = &t->sample;

	tiny_set_code(t, t->leaf, code, sizeof(code));
	t->arch.regs.rsi = t->fp + 16;
	tiny_poke(t, t->fp + 16, 0, 0x222);
	tiny_load(t);

	t->attr.guest_flags = PERF_GUEST_ON_EXIT;
	t->event = perf_guest_open(&t->attr, 0);

	for (int nr = 0; nr < 200;) {
		u64 offset;

		perf_guest_next(t->event, t->vcpu, s);
		if (s->info->chain_status)
			continue;

		offset = s->guest[1] - t->leaf;
		tiny_assert_chain(t, OK, offset == 5 || offset == 7 ? 0x222 : TINY_CALLER);
		nr++;
	}
}

/* With two-dimensional paging, a write to CR3 is no exit. */
static void test_new_cr3(const void *arg)
{
	/* mov %rsi, %cr3; cpuid; mov %rdi, %cr3; cpuid; jmp */
	static const char code[] = "\x0f\x22\xde\x0f\xa2\x0f\x22\xdf\x0f\xa2\xeb\xf4";
	struct tiny_vm *t = TINY_FRAME();
	struct perf_guest_sample *s = &t->sample;
	const u64 cr3 = t->arch.sregs.cr3, write_through = BIT(3);

	tiny_set_code(t, t->leaf, code, sizeof(code));
	t->arch.regs.rsi = cr3 | write_through;
	/* This is RDI. */
	t->target = cr3;
	tiny_load(t);
	tiny_open_tracepoint(t, "kvm/kvm_exit");

	for (int nr = 0; nr < 200; nr++) {
		u64 offset;

		perf_guest_next(t->event, t->vcpu, s);
		offset = s->guest[1] - t->leaf;
		TEST_ASSERT_EQ(s->info->root[0],
			       offset == 3 || offset == 5 ? cr3 | write_through : cr3);
	}
}

static void test_other_ioctl(const void *arg)
{
	struct tiny_vm *t = create_pio((struct tiny_mode) { }, "kvm/kvm_write_tsc_offset");

	while (perf_guest_run_slice(t->vcpu))
		;
	perf_guest_discard(t->event);

	TEST_ASSERT_EQ(_vcpu_set_msr(t->vcpu, MSR_IA32_TSC, 0), 1);
	TEST_ASSERT(perf_guest_read(t->event, &t->sample), "No sample");
	TEST_ASSERT(!t->sample.info, "Guest data outside of KVM_RUN");
}

int main(int argc, char *argv[])
{
	const struct tiny_mode normal = { }, la57 = { .levels = 5 };
	const struct tiny_mode protected = { .vm_type = KVM_X86_SW_PROTECTED_VM };

	perf_guest_begin(argc, argv);

	perf_guest_case(test_non_canonical, &normal, "not canonical, 4 levels");
	perf_guest_case(test_non_canonical, &la57, "not canonical, 5 levels");
	perf_guest_case(test_wrap_32, NULL, "end of the address space, 32-bit");

	for (int i = 0; i < ARRAY_SIZE(bad_entries); i++)
		perf_guest_case(test_bad_entry, &bad_entries[i], "tables: %s", bad_entries[i].name);
	perf_guest_case(test_page_at_level_4, NULL, "tables: page at level 4");
	perf_guest_case(test_table_loop, NULL, "tables: loop");

	perf_guest_case(test_internal_memslots, NULL, "memory: KVM's own");
	perf_guest_case(test_pkru, NULL, "memory: the guest's PKRU");

	perf_guest_case(test_protected, NULL, "refusal: protected type of VM");
	perf_guest_case(test_smm, NULL, "refusal: SMM");
	perf_guest_case(test_nested, NULL, "refusal: nested guest");

	perf_guest_case(test_cr3_outside_ram, NULL, "exit: CR3 outside RAM");
	perf_guest_case(test_pio, &normal, "exit: port I/O");
	perf_guest_case(test_pio, &protected, "exit: protected type of VM");
	perf_guest_case(test_alternating_exits, NULL, "exit: two in turn");
	perf_guest_case(test_new_cr3, NULL, "exit: just after a write to CR3");
	perf_guest_case(test_other_ioctl, NULL, "exit: outside KVM_RUN");

	perf_guest_end();
}
