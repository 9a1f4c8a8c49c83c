// SPDX-License-Identifier: GPL-2.0-only
/*
 * Check what perf makes of a guest whose state is nonsense, and that it gives no
 * more than it should: of memory that is not RAM, of a user's stack, of a guest
 * that is off limits, and of the host's time and the room in a record.
 */
#include <asm/perf_regs.h>

#include "apic.h"
#include "svm_util.h"
#include "tiny_vm.h"
#include "vmx.h"

#define LAST_PAGE	(-PAGE_SIZE)

/* Where Linux's struct pt_regs has what the CPU pushed. */
#define PT_REGS_IP	128

/* A guest with one good frame, at SP, of which the caller is CALLER. */
#define CALLER		0x111

static struct tiny_vm *create(struct tiny_mode mode)
{
	struct tiny_vm *t = tiny_create(mode);

	tiny_start_at_leaf(t, t->top - 256, t->top - 256);
	tiny_poke(t, t->regs.rsp, 0, CALLER);
	return t;
}

#define CREATE(...) create((struct tiny_mode) { __VA_ARGS__ })

static void assert_good(struct tiny_vm *t)
{
	tiny_sample(t);
	tiny_assert_chain(t, OK, CALLER);
}

static void test_frame_loop(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	gva_t fp = t->regs.rbp;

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
	struct tiny_vm *t = create(*(const struct tiny_mode *)arg);

	tiny_poke(t, t->top - PAGE_SIZE - t->word, t->top - t->word, CALLER);
	tiny_start_at_leaf(t, t->top - 2 * PAGE_SIZE, t->top - PAGE_SIZE - t->word);
	tiny_sample(t);
	tiny_assert_chain(t, UNMAPPED, CALLER);
}

static void test_frame_unaligned(const void *arg)
{
	struct tiny_vm *t = create(*(const struct tiny_mode *)arg);
	gva_t sp = t->regs.rsp;

	/* Only a 64-bit kernel has interrupt frames, and only at an offset of 1. */
	for (int offset = t->word == sizeof(u64) && !t->mode.user ? 2 : 1; offset < 4; offset++) {
		memcpy(tiny_hva(t, sp + offset - 1 + PT_REGS_IP),
		       (u64[]) { CALLER, 0x10, X86_EFLAGS_FIXED, sp, 0x18 }, TINY_IRET_SIZE);
		tiny_start_at_leaf(t, sp, sp + offset);
		tiny_sample(t);
		tiny_assert_chain(t, BAD_FRAME);
	}
}

static void test_bad_interrupt_frame(const void *arg)
{
	static const u64 frames[][5] = {
		{ CALLER, 0, X86_EFLAGS_FIXED, 0, 0x18 },
		{ CALLER, 0x1010, X86_EFLAGS_FIXED, 0, 0x18 },
		{ CALLER, 0x10, 0, 0, 0x18 },
		{ CALLER, 0x10, X86_EFLAGS_FIXED | BIT(22), 0, 0x18 },
		{ CALLER, 0x10, X86_EFLAGS_FIXED, 0, 0x1018 },
	};
	struct tiny_vm *t = CREATE(.levels = 4);

	t->regs.rbp++;
	for (int i = 0; i < ARRAY_SIZE(frames); i++) {
		__tiny_poke(t, t->regs.rsp + PT_REGS_IP, frames[i], ARRAY_SIZE(frames[i]));
		tiny_sample(t);
		tiny_assert_chain(t, BAD_FRAME);
	}
}

/* The bits that index the page tables are those of a good stack. */
static void test_non_canonical(const void *arg)
{
	struct tiny_vm *t = create(*(const struct tiny_mode *)arg);
	gva_t sp = t->regs.rsp ^ BIT_ULL(PAGE_SHIFT + 9 * t->mode.levels);

	tiny_start_at_leaf(t, sp, sp);
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_UNMAPPED);
}

static void test_wrap_64(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);

	tiny_map_new(t, LAST_PAGE, 2 * PAGE_SIZE, false);
	tiny_start_at_leaf(t, -64, -32);
	tiny_poke(t, -32, 0, CALLER);
	assert_good(t);
	tiny_assert_stack(t, OK, { -64, 0 });
}

static void test_wrap_32(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4, .compat = true);

	tiny_map_new(t, SZ_4G - PAGE_SIZE, 2 * PAGE_SIZE, false);
	tiny_start_at_leaf(t, SZ_4G - 64, SZ_4G - 4);
	tiny_poke(t, SZ_4G - 4, 0, CALLER);
	tiny_sample(t);
	tiny_assert_chain(t, UNMAPPED);
	tiny_assert_stack(t, OK, { SZ_4G - 64, SZ_4G });
}

static void test_marker_as_caller(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	gva_t fp = t->regs.rbp;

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
	struct tiny_vm *t = CREATE(.levels = 4);
	gva_t sp = t->regs.rsp;

	tiny_map_new(t, LAST_PAGE, PAGE_SIZE, false);
	t->leaf = PERF_CONTEXT_KERNEL;
	tiny_set_leaf(t, "\xeb\xfe", 2);	/* jmp . */

	/* Likewise the IP in registers saved from user mode. */
	tiny_poke_iret(t, sp + PT_REGS_IP + TINY_IRET_SIZE, PERF_CONTEXT_USER, 0, true);
	tiny_start_at_leaf(t, sp, sp + 1);
	tiny_sample(t);
	TEST_ASSERT_EQ(t->sample.guest[1], PERF_CONTEXT_MAX - 1);
	tiny_assert_chain(t, OK, PERF_CONTEXT_GUEST_USER, PERF_CONTEXT_MAX - 1);
}

#define NX	BIT_ULL(63)

/* Flip some bits in an entry that the stack depends on, and the code does not. */
static const struct bad_entry {
	const char *name;
	struct tiny_mode mode;
	int level;
	u64 flip;
	u8 status;
	u64 efer;
} bad_entries[] = {
#define UNMAPPED PERF_GUEST_STATUS_UNMAPPED
	{ "page not present",		{ 4 },		1, TINY_PTE_PRESENT, UNMAPPED },
	{ "table not present",		{ 2 },		2, TINY_PTE_PRESENT, UNMAPPED },
	{ "address too wide",		{ 4 },		2, BIT_ULL(51), UNMAPPED },
	{ "bit 62 with PAE",		{ 3 },		1, BIT_ULL(62), UNMAPPED },
	{ "bit 62 with 4 levels",	{ 4 },		1, BIT_ULL(62), PERF_GUEST_STATUS_OK },
	{ "NX without EFER.NX",		{ 4 },		3, NX, UNMAPPED },
	{ "NX with EFER.NX",		{ 4 },		3, NX, PERF_GUEST_STATUS_OK, EFER_NX },
	{ "PS without CR4.PSE",		{ 2 },		2, TINY_PTE_LARGE, PERF_GUEST_STATUS_OK },
	{ "unaligned 2M page",		{ 4, 2 },	2, BIT(13), UNMAPPED },
	{ "unaligned 4M page",		{ 2, 2 },	2, BIT(21), UNMAPPED },
	{ "U/S in a PDPTE",		{ 3, .user = true }, 3, TINY_PTE_USER, UNMAPPED },
	{ "table outside RAM",		{ 4 },		3, SZ_1G, PERF_GUEST_STATUS_UNREADABLE },
	{ "page outside RAM",		{ 4 },		1, SZ_1G, PERF_GUEST_STATUS_UNREADABLE },
#undef UNMAPPED
};

static void test_bad_entry(const void *arg)
{
	const struct bad_entry *bad = arg;
	struct tiny_vm *t = create(bad->mode);

	if (bad->flip == BIT_ULL(51) && kvm_cpu_property(X86_PROPERTY_MAX_PHY_ADDR) > 51)
		perf_guest_skip("No address bit is reserved");

	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	t->sregs.efer |= bad->efer;
	assert_good(t);

	*(u64 *)tiny_pte(t, t->regs.rsp, bad->level) ^= bad->flip;
	tiny_sample(t);
	if (bad->status)
		tiny_assert_nothing(t, bad->status);
	else
		tiny_assert_chain(t, OK, CALLER);
}

static void test_page_at_level_4(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	gva_t base = align_down(t->top, BIT_ULL(39)), sp = base + tiny_gpa(t, t->regs.rsp);

	tiny_map(t, base, 0, 4, false);
	tiny_start_at_leaf(t, sp, sp);
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_UNMAPPED);
}

/* Make the root its own table at each level, and the stack as well. */
static void test_table_loop(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	gva_t root = BIT_ULL(39) | BIT_ULL(30) | BIT_ULL(21) | BIT_ULL(12);

	*(u64 *)tiny_pte(t, root, 4) = t->sregs.cr3 | TINY_PTE_PRESENT;
	tiny_map(t, root, t->sregs.cr3, 1, false);
	tiny_poke(t, root + 64, 0, CALLER - 1);
	tiny_start_at_leaf(t, root + 64, root + 64);
	tiny_sample(t);
	tiny_assert_chain(t, OK, CALLER - 1);
}

static void move_stack(struct tiny_vm *t, gpa_t gpa)
{
	tiny_map(t, t->top - PAGE_SIZE, gpa, 1, false);
}

static void assert_unreadable(struct tiny_vm *t)
{
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_UNREADABLE);
}

static void test_around_memslot(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	void *mem = kvm_mmap(3 * PAGE_SIZE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1);

	for (int i = 0; i < 3; i++)
		memcpy(mem + i * PAGE_SIZE, tiny_hva(t, t->top - PAGE_SIZE), PAGE_SIZE);
	vm_set_user_memory_region(t->vm, 1, KVM_MEM_READONLY, TINY_HOLE, PAGE_SIZE,
				  mem + PAGE_SIZE);

	move_stack(t, TINY_HOLE - PAGE_SIZE);
	assert_unreadable(t);
	move_stack(t, TINY_HOLE + PAGE_SIZE);
	assert_unreadable(t);
	move_stack(t, TINY_HOLE);
	assert_good(t);
}

static void test_not_resident(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	void *page = tiny_hva(t, t->top - PAGE_SIZE);
	unsigned char resident;

	TEST_ASSERT_EQ(mprotect(page, PAGE_SIZE, PROT_NONE), 0);
	assert_unreadable(t);

	TEST_ASSERT_EQ(mprotect(page, PAGE_SIZE, PROT_READ), 0);
	assert_good(t);

	TEST_ASSERT_EQ(madvise(page, PAGE_SIZE, MADV_DONTNEED), 0);
	assert_unreadable(t);
	TEST_ASSERT_EQ(mincore(page, PAGE_SIZE, &resident), 0);
	TEST_ASSERT(!(resident & 1), "Sampling faulted a page in");
}

/* A perf ring buffer is mapped like a device's BAR, and anyone can have one. */
static void test_device_memory(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY };
	void *page = perf_guest_open(&attr, 0)->ring;

	memcpy(page + t->regs.rsp % PAGE_SIZE, tiny_hva(t, t->regs.rsp), 16);
	vm_set_user_memory_region(t->vm, 1, 0, TINY_HOLE, PAGE_SIZE, page);
	move_stack(t, TINY_HOLE);
	assert_unreadable(t);
}

/* VMX has memslots for these that are none of the guest's RAM. */
static void test_internal_memslots(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4, .irqchip = true);

	vm_ioctl(t->vm, KVM_SET_TSS_ADDR, (void *)TINY_HOLE);
	move_stack(t, TINY_HOLE);
	assert_unreadable(t);
	move_stack(t, APIC_DEFAULT_GPA);
	assert_unreadable(t);
}

/* The guest's page is the file's, and what the VMM has mapped is another. */
static void test_guest_memfd(const void *arg)
{
	u64 flags = GUEST_MEMFD_FLAG_MMAP | GUEST_MEMFD_FLAG_INIT_SHARED;
	struct tiny_vm *t = CREATE(.levels = 4);

	if ((vm_check_cap(t->vm, KVM_CAP_GUEST_MEMFD_FLAGS) & flags) != flags)
		perf_guest_skip("No guest_memfd that can be mapped");

	vm_set_user_memory_region2(t->vm, 1, KVM_MEM_GUEST_MEMFD, TINY_HOLE, PAGE_SIZE,
				   tiny_hva(t, t->top - PAGE_SIZE),
				   vm_create_guest_memfd(t->vm, PAGE_SIZE, flags), 0);
	move_stack(t, TINY_HOLE);
	assert_unreadable(t);
}

/* This matters to events that overflow in NMI, while PKRU is the guest's. */
static void test_pkru(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);

	if (!kvm_cpu_has(X86_FEATURE_PKU))
		perf_guest_skip("No protection keys");

	t->sregs.cr4 |= X86_CR4_PKE;
	t->regs.rax = -1U;
	tiny_set_leaf(t, "\x0f\x01\xef\xeb\xfe", 5);	/* wrpkru; jmp . */
	t->leaf += 3;
	assert_good(t);

	/* Make KVM forget the page, in case it looked it up before WRPKRU. */
	TEST_ASSERT_EQ(mprotect(tiny_hva(t, t->top - PAGE_SIZE), PAGE_SIZE, PROT_READ), 0);
	assert_good(t);

	/* The guest has kept its value. */
	tiny_set_leaf(t, "\x0f\x01\xee\xeb\xfe", 5);	/* rdpkru; jmp . */
	t->leaf += 3;
	tiny_sample(t);
	TEST_ASSERT_EQ(t->sample.regs[PERF_REG_X86_AX], -1U);
}

#define USER_STACK	0x7ffc00000000
#define SECRET		0x5ec2e75ec2e7

/* A user's stack full of what would pass for return addresses. */
static void add_secrets(struct tiny_vm *t, gva_t page)
{
	tiny_map_new(t, page, PAGE_SIZE, true);
	for (int i = 0; i < PAGE_SIZE; i += 16)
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
	struct tiny_vm *t = CREATE(.levels = 4, .user = true);

	tiny_poke(t, t->regs.rsp + 16, SECRET);
	assert_private(t);
	tiny_assert_chain(t, OK, CALLER);
	tiny_assert_stack(t, SKIPPED);

	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	tiny_sample(t);
	TEST_ASSERT(has_secret(t), "The secret cannot be found even when asked for");
}

/* Right after SYSCALL, the stack and frame pointers are still the user's. */
static void test_private_on_entry(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);

	add_secrets(t, USER_STACK);
	tiny_start_at_leaf(t, USER_STACK, USER_STACK);
	assert_private(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_PRIVILEGE);

	/* It takes U/S at every level to make a page the user's. */
	*(u64 *)tiny_pte(t, USER_STACK, 3) &= ~TINY_PTE_USER;
	tiny_sample(t);
	TEST_ASSERT(has_secret(t), "A kernel page was not read");
}

static void test_private_from_kernel_stack(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);

	/* The user's frame pointer in the kernel's first frame, and its page above. */
	add_secrets(t, t->top);
	tiny_poke(t, t->regs.rbp, t->top, CALLER);
	assert_private(t);
	tiny_assert_chain(t, PRIVILEGE, CALLER);
	tiny_assert_stack(t, OK, { t->regs.rsp, t->top });

	/* Each kind of link. */
	add_secrets(t, USER_STACK);
	tiny_poke(t, t->top - 8, USER_STACK);
	assert_private(t);
	for (int user = 0; user < 2; user++) {
		tiny_poke_iret(t, t->top, CALLER, USER_STACK, user);
		assert_private(t);
		tiny_assert_stack(t, OK, { t->regs.rsp, t->top });
	}
}

static void test_private_heap(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4, .user = true);

	add_secrets(t, t->code + SZ_1M);
	t->regs.rbp = t->code + SZ_1M;
	assert_private(t);
	tiny_assert_chain(t, BAD_FRAME);
}

/* Else exclude_kernel would be no obstacle to a guest's program. */
static void test_private_kernel(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4, .user = true);

	*(u64 *)tiny_pte(t, t->regs.rsp, 1) &= ~TINY_PTE_USER;
	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_PRIVILEGE);
}

/* A unikernel may run in kernel mode, and yet mark all its pages as the user's. */
static void test_no_privilege_levels(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);

	*(u64 *)tiny_pte(t, t->regs.rsp, 1) |= TINY_PTE_USER;
	*(u64 *)tiny_pte(t, t->code, 1) |= TINY_PTE_USER;
	assert_good(t);
}

/*
 * The library checks that a refusal comes with no registers, roots or entry.
 *
 * KVM tells SEV, SEV-ES, SNP and TDX VMs by their type, as it does this one,
 * which is the only such type that needs no special hardware.
 */
static void test_protected(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4, .vm_type = KVM_X86_SW_PROTECTED_VM);

	vcpu_set_msr(t->vcpu, MSR_LSTAR, t->code);
	tiny_sample(t);
	tiny_assert_nothing(t, PERF_GUEST_STATUS_PROTECTED);
}

/* Enter SMM as a migrated vCPU does, so that there is a good stack to refuse. */
static void test_smm(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	struct kvm_vcpu_events events;

	if (!kvm_has_cap(KVM_CAP_X86_SMM))
		perf_guest_skip("No SMM");

	vm_set_user_memory_region(t->vm, BIT(16), 0, TINY_RAM, TINY_RAM_SIZE,
				  addr_gpa2hva(t->vm, TINY_RAM));
	assert_good(t);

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
static void test_max_translations(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	gpa_t gpa = tiny_alloc(t, PAGE_SIZE);
	gva_t fp = t->top;

	t->regs.rbp = fp;
	for (int i = 0; i < 2 * MAX_TRANSLATIONS; i++, fp += PAGE_SIZE + 16) {
		tiny_map(t, align_down(fp, PAGE_SIZE), gpa, 1, false);
		tiny_poke(t, fp, fp + PAGE_SIZE + 16, CALLER);
	}
	assert_cut(t, MAX_TRANSLATIONS);
}

/* Each frame takes a page of its own, and three tables, that no sample has read yet. */
static void test_max_lookups(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);
	gva_t fp = t->top + BIT_ULL(39);

	t->regs.rbp = fp;
	for (int i = 0; i < MAX_TRANSLATIONS; i++, fp += BIT_ULL(39)) {
		tiny_map_new(t, fp, PAGE_SIZE, false);
		tiny_poke(t, fp, fp + BIT_ULL(39), CALLER);
	}
	assert_cut(t, MAX_LOOKUPS / 4);
}

static void test_max_scan(const void *arg)
{
	struct tiny_vm *t = CREATE(.levels = 4);

	tiny_map_new(t, t->top, 2 * MAX_SCAN, false);
	tiny_start_at_leaf(t, t->top, 0);
	tiny_poke(t, t->top, t->code);
	tiny_poke(t, t->top + MAX_SCAN, t->code);
	t->attr.guest_kernel_walk = PERF_GUEST_WALK_SCAN;
	assert_cut(t, 1);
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
		tiny_assert_stack(t, LIMIT, { t->regs.rsp, t->regs.rsp + s->segments[0]->valid });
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
	const u64 regs = (BIT(PERF_REG_X86_64_MAX) - 1) &
			 ~GENMASK(PERF_REG_X86_GS, PERF_REG_X86_DS);
	struct tiny_vm *t = CREATE(.levels = 4);

	perf_guest_set_sysctl("/proc/sys/kernel/perf_event_max_stack", 8000);
	t->attr.sample_max_stack = 0;
	t->attr.sample_stack_guest = SZ_64K - 8;
	t->attr.sample_stack_user = SZ_64K - 8;
	t->attr.sample_regs_guest = regs;
	t->attr.sample_regs_user = regs;
	t->attr.sample_regs_intr = regs;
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
	const struct tiny_mode kernel64 = { .levels = 4 }, user64 = { .levels = 4, .user = true };
	const struct tiny_mode kernel32 = { .levels = 2 }, la57 = { .levels = 5 };

	perf_guest_begin(argc, argv);

	perf_guest_case(test_frame_loop, NULL, "frames: loop");
	perf_guest_case(test_frame_across_pages, &kernel64, "frames: across pages, 64-bit");
	perf_guest_case(test_frame_across_pages, &kernel32, "frames: across pages, 32-bit");
	perf_guest_case(test_frame_unaligned, &kernel64, "frames: unaligned, 64-bit");
	perf_guest_case(test_frame_unaligned, &kernel32, "frames: unaligned, 32-bit");
	perf_guest_case(test_frame_unaligned, &user64, "frames: unaligned, user mode");
	perf_guest_case(test_bad_interrupt_frame, NULL, "frames: not an interrupt's");
	perf_guest_case(test_non_canonical, &kernel64, "frames: not canonical, 4 levels");
	perf_guest_case(test_non_canonical, &la57, "frames: not canonical, 5 levels");
	perf_guest_case(test_wrap_64, NULL, "frames: end of the address space, 64-bit");
	perf_guest_case(test_wrap_32, NULL, "frames: end of the address space, 32-bit");
	perf_guest_case(test_marker_as_caller, NULL, "frames: context marker as a caller");
	perf_guest_case(test_marker_as_ip, NULL, "frames: context marker as the IP");

	for (int i = 0; i < ARRAY_SIZE(bad_entries); i++)
		perf_guest_case(test_bad_entry, &bad_entries[i], "tables: %s", bad_entries[i].name);
	perf_guest_case(test_page_at_level_4, NULL, "tables: page at level 4");
	perf_guest_case(test_table_loop, NULL, "tables: loop");

	perf_guest_case(test_around_memslot, NULL, "memory: next to a memslot");
	perf_guest_case(test_not_resident, NULL, "memory: not resident");
	perf_guest_case(test_device_memory, NULL, "memory: a device's");
	perf_guest_case(test_internal_memslots, NULL, "memory: KVM's own");
	perf_guest_case(test_guest_memfd, NULL, "memory: guest_memfd");
	perf_guest_case(test_pkru, NULL, "memory: the guest's PKRU");

	perf_guest_case(test_private_in_user_mode, NULL, "privacy: user mode");
	perf_guest_case(test_private_on_entry, NULL, "privacy: kernel mode on a user's stack");
	perf_guest_case(test_private_from_kernel_stack, NULL, "privacy: ways to a user's stack");
	perf_guest_case(test_private_heap, NULL, "privacy: frame pointer into the heap");
	perf_guest_case(test_private_kernel, NULL, "privacy: user mode on a kernel stack");
	perf_guest_case(test_no_privilege_levels, NULL, "privacy: guest without user mode");

	perf_guest_case(test_protected, NULL, "refusal: protected type of VM");
	perf_guest_case(test_smm, NULL, "refusal: SMM");
	perf_guest_case(test_nested, NULL, "refusal: nested guest");

	perf_guest_case(test_max_translations, NULL, "limits: translations");
	perf_guest_case(test_max_lookups, NULL, "limits: page lookups");
	perf_guest_case(test_max_scan, NULL, "limits: scan");
	perf_guest_case(test_largest, NULL, "limits: largest records");

	perf_guest_end();
}
