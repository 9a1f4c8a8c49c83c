// SPDX-License-Identifier: GPL-2.0-only
/*
 * The tiny guest's code, page tables and registers on x86.
 */
#include "tiny_vm.h"

const struct tiny_named_mode tiny_modes[] = {
	{ "no paging",			{ .no_paging = true } },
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
	{ }
};

#define TO_NEXT		__stringify(TINY_FUNCTION - TINY_RETURN)

asm(".macro tiny_code bits, fp, sp\n"
	"	.code\\bits\n"
	"tiny_code\\bits:\n"
	"	.fill 11, 1, 0x90\n"
	"	.rept " __stringify(TINY_DEPTH) "\n"
	"	.byte 0xe8\n"				/* call the next function */
	"	.long " TO_NEXT "\n"
	"	.fill " TO_NEXT ", 1, 0xcc\n"
	"1:	push \\fp\n"
	"	mov \\sp, \\fp\n"
	"	sub $0x40, \\sp\n"
	"	.org 1b + 11, 0x90\n"
	"	.endr\n"
	"	.fill 5, 1, 0x90\n"
	".endm\n"
	".pushsection .rodata\n"
	"tiny_code 32, %ebp, %esp\n"
	"tiny_code 64, %rbp, %rsp\n"
	".popsection\n");

extern const u8 tiny_code32[], tiny_code64[];

static unsigned int level_shift(struct tiny_vm *t, int level)
{
	return PAGE_SHIFT + (level - 1) * (t->mode.levels == 2 ? 10 : 9);
}

static unsigned int pte_size(struct tiny_vm *t)
{
	return t->mode.levels == 2 ? sizeof(u32) : sizeof(u64);
}

void *tiny_pte(struct tiny_vm *t, gva_t gva, int level)
{
	gpa_t table = t->arch.sregs.cr3;

	for (int i = t->mode.levels; ; i--) {
		u64 index = (gva >> level_shift(t, i)) % (PAGE_SIZE / pte_size(t));
		void *pte = addr_gpa2hva(t->vm, table + index * pte_size(t));
		u64 entry = 0;

		if (i == level)
			return pte;

		memcpy(&entry, pte, pte_size(t));
		if (!entry) {
			entry = tiny_alloc(t, PAGE_SIZE) | TINY_PTE_PRESENT;
			if (i != 3 || t->mode.levels != 3)
				entry |= TINY_PTE_WRITE | TINY_PTE_USER;
			memcpy(pte, &entry, pte_size(t));
		}
		table = entry & PHYSICAL_PAGE_MASK;
	}
}

u64 tiny_arch_map(struct tiny_vm *t, gva_t gva, gpa_t gpa, int level, bool user)
{
	u64 entry = gpa | TINY_PTE_PRESENT | TINY_PTE_WRITE | (user ? TINY_PTE_USER : 0);

	/* Bit 12 of a large page is its PAT bit, and no part of the address. */
	if (level > 1)
		entry |= TINY_PTE_LARGE | BIT_ULL(12);
	/* PSE-36 */
	if (t->mode.levels == 2)
		entry |= gpa >> 32 << 13;
	memcpy(tiny_pte(t, gva, level), &entry, pte_size(t));

	return BIT_ULL(level_shift(t, level));
}

/* No entry is made with its accessed bit set. */
void tiny_arch_clear_accessed(struct tiny_vm *t, gva_t gva)
{
}

void tiny_poke_iret(struct tiny_vm *t, gva_t end, u64 ip, u64 sp, bool user)
{
	tiny_poke(t, end - TINY_IRET_SIZE, ip, user ? 0x33 : 0x10,
		  X86_EFLAGS_FIXED | X86_EFLAGS_IF, sp, user ? 0x2b : 0x18);
}

/* Linux points the frame pointer at its struct pt_regs, plus one. */
gva_t tiny_poke_exception(struct tiny_vm *t, gva_t end, u64 ip, gva_t fp, bool user)
{
	tiny_poke_iret(t, end, ip, fp, user);
	tiny_poke(t, end - TINY_PT_REGS_SIZE + TINY_PT_REGS_BP, fp);
	return end - TINY_PT_REGS_SIZE + 1;
}

/* Put the code and the stack about where Linux would. */
static void map_guest(struct tiny_vm *t)
{
	const struct tiny_mode *mode = &t->mode;
	gva_t code, stack;

	/* With PAE, the root need not be at the start of a page. */
	if (mode->levels)
		t->arch.sregs.cr3 = tiny_alloc(t, PAGE_SIZE) + (mode->levels == 3 ? 0x60 : 0);

	if (t->word == sizeof(u32)) {
		code = mode->user ? 0x08048000 : 0xc1000000;
		stack = mode->user ? 0xbf400000 : 0xf0400000;
	} else {
		code = mode->user ? 0x555555554000 : 0xffffffff81000000;
		if (mode->levels == 5)
			stack = mode->user ? 0x00fe7ffc40000000 : 0xffa0490040000000;
		else
			stack = mode->user ? 0x00007ffc40000000 : 0xffffc90040000000;
	}
	tiny_map_guest(t, code, stack, BIT_ULL(level_shift(t, mode->large)),
		       mode->high ? 5 * SZ_4G : 0);
}

static void init_sregs(struct tiny_vm *t)
{
	const struct tiny_mode *mode = &t->mode;
	struct kvm_sregs *sregs = &t->arch.sregs;
	u8 cpl = mode->user ? 3 : 0;

	vcpu_sregs_get(t->vcpu, sregs);

	sregs->ss = (struct kvm_segment) {
		.limit = -1, .selector = 0x18 | cpl, .type = 3, .present = 1,
		.dpl = cpl, .db = 1, .s = 1, .g = 1,
	};
	sregs->ds = sregs->ss;
	sregs->es = sregs->ss;
	sregs->fs = sregs->ss;
	sregs->gs = sregs->ss;
	sregs->cs = sregs->ss;
	sregs->cs.selector = 0x10 | cpl;
	sregs->cs.type = 11;
	sregs->cs.l = t->word == sizeof(u64);
	sregs->cs.db = !sregs->cs.l;

	sregs->cr0 = X86_CR0_PE | X86_CR0_ET | X86_CR0_NE | (mode->levels ? X86_CR0_PG : 0);
	sregs->cr4 = (mode->large ? X86_CR4_PSE : 0) | (mode->levels > 2 ? X86_CR4_PAE : 0) |
		     (mode->levels == 5 ? X86_CR4_LA57 : 0);
	sregs->efer = mode->levels > 3 ? EFER_LME | EFER_LMA : 0;
}

void tiny_arch_create(struct tiny_vm *t)
{
	struct tiny_mode *mode = &t->mode;

	mode->levels = mode->no_paging ? 0 : mode->levels ?: 4;
	if (mode->levels == 5 && !kvm_cpu_has(X86_FEATURE_LA57))
		perf_guest_skip("No 5-level paging");
	if (mode->large == 3 && !kvm_cpu_has(X86_FEATURE_GBPAGES))
		perf_guest_skip("No 1G pages");
	if (!(kvm_check_cap(KVM_CAP_VM_TYPES) & BIT(mode->vm_type)))
		perf_guest_skip("No such type of VM");

	t->word = mode->levels > 3 && !mode->compat ? sizeof(u64) : sizeof(u32);
	t->page = PAGE_SIZE;

	t->vm = vm_create_barebones_type(mode->vm_type);
	if (mode->irqchip)
		vm_create_irqchip(t->vm);
	tiny_add_ram(t);

	t->vcpu = __vm_vcpu_add(t->vm, mode->vcpu_id);
	vcpu_init_cpuid(t->vcpu, kvm_get_supported_cpuid());
	init_sregs(t);
	map_guest(t);
	tiny_set_code(t, t->code, t->word == sizeof(u64) ? tiny_code64 : tiny_code32, TINY_LEAF);

	/* Some emulators let no interrupt end a guest that has IF clear. */
	t->arch.regs.rflags = X86_EFLAGS_FIXED | X86_EFLAGS_IF | 3 * X86_EFLAGS_IOPL;
}

void tiny_set_leaf(struct tiny_vm *t, enum tiny_leaf leaf)
{
	static const char * const loops[] = {
		[TINY_SPIN]	= "\xeb\xfe\xeb\xfc",	/* jmp . */
		[TINY_TRAP]	= "\x0f\xa2\xeb\xfc",	/* cpuid */
		[TINY_STORE]	= "\x88\x07\xeb\xfc",	/* mov %al, (%rdi) */
		[TINY_HALT]	= "\x90\xf4\xeb\xfc",	/* nop; hlt */
	};

	tiny_set_code(t, t->leaf, loops[leaf], 4);
}

void tiny_load(struct tiny_vm *t)
{
	t->arch.regs.rip = t->ip;
	t->arch.regs.rsp = t->sp;
	t->arch.regs.rbp = t->fp;
	t->arch.regs.rdi = t->target;
	t->arch.sregs.ss.base = t->stack_base;
	t->root[0] = t->arch.sregs.cr3;

	vcpu_sregs_set(t->vcpu, &t->arch.sregs);
	vcpu_regs_set(t->vcpu, &t->arch.regs);
	t->loaded = true;
}

void tiny_save(struct tiny_vm *t)
{
	vcpu_regs_get(t->vcpu, &t->arch.regs);
	t->ip = t->arch.regs.rip;
	t->sp = t->arch.regs.rsp;
	t->fp = t->arch.regs.rbp;
}

void tiny_arch_get_state(struct tiny_vm *t, void *state)
{
	struct {
		struct kvm_regs regs;
		struct kvm_sregs sregs;
		struct kvm_vcpu_events events;
		struct kvm_debugregs debugregs;
		struct kvm_xsave xsave;
	} *s = state;

	kvm_static_assert(sizeof(*s) <= TINY_STATE_SIZE);
	vcpu_regs_get(t->vcpu, &s->regs);
	/* VMX sets this if the last exit happens to be a fault. */
	s->regs.rflags &= ~X86_EFLAGS_RF;
	vcpu_sregs_get(t->vcpu, &s->sregs);
	vcpu_events_get(t->vcpu, &s->events);
	vcpu_debugregs_get(t->vcpu, &s->debugregs);
	vcpu_xsave_get(t->vcpu, &s->xsave);
}
