// SPDX-License-Identifier: GPL-2.0-only
/*
 * A guest of a few instructions, in any CPU and paging mode, for perf to sample.
 * The usual VM won't do: it has 64-bit kernel mode only.
 */
#include "tiny_vm.h"

/* Each function takes this many bytes, and the call in it ends at RETURN. */
#define FUNCTION	32
#define RETURN		16
#define LEAF		(TINY_DEPTH * FUNCTION + RETURN)

asm(".macro tiny_code bits, fp, sp\n"
	"	.code\\bits\n"
	"tiny_code\\bits:\n"
	"	.fill 11, 1, 0x90\n"
	"	.rept " __stringify(TINY_DEPTH) "\n"
	"	.byte 0xe8\n"				/* call the next function */
	"	.long " __stringify(FUNCTION - RETURN) "\n"
	"	.fill " __stringify(FUNCTION - RETURN) ", 1, 0xcc\n"
	"1:	push \\fp\n"
	"	mov \\sp, \\fp\n"
	"	sub $0x40, \\sp\n"
	"	.org 1b + 11, 0x90\n"
	"	.endr\n"
	"	.fill 5, 1, 0x90\n"
	"	jmp .\n"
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

gpa_t tiny_alloc(struct tiny_vm *t, size_t size)
{
	t->free = align_down(t->free - size, size);
	memset(addr_gpa2hva(t->vm, t->free), 0, size);
	return t->free;
}

void *tiny_pte(struct tiny_vm *t, gva_t gva, int level)
{
	gpa_t table = t->sregs.cr3;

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

void tiny_map(struct tiny_vm *t, gva_t gva, gpa_t gpa, int level, bool user)
{
	u64 entry = gpa | TINY_PTE_PRESENT | TINY_PTE_WRITE | (user ? TINY_PTE_USER : 0);

	/* Bit 12 of a large page is its PAT bit, and no part of the address. */
	if (level > 1)
		entry |= TINY_PTE_LARGE | BIT_ULL(12);
	/* PSE-36 */
	if (t->mode.levels == 2)
		entry |= gpa >> 32 << 13;
	memcpy(tiny_pte(t, gva, level), &entry, pte_size(t));

	TEST_ASSERT(t->nr_maps < ARRAY_SIZE(t->maps), "Too many mappings");
	t->maps[t->nr_maps].gva = gva;
	t->maps[t->nr_maps].gpa = gpa;
	t->maps[t->nr_maps++].size = BIT_ULL(level_shift(t, level));
}

void tiny_map_new(struct tiny_vm *t, gva_t gva, size_t size, bool user)
{
	for (size_t done = 0; done < size; done += PAGE_SIZE)
		tiny_map(t, gva + done, tiny_alloc(t, PAGE_SIZE), 1, user);
}

gpa_t tiny_gpa(struct tiny_vm *t, gva_t gva)
{
	for (int i = t->nr_maps - 1; i >= 0; i--) {
		if (gva - t->maps[i].gva < t->maps[i].size)
			return t->maps[i].gpa + gva - t->maps[i].gva;
	}

	TEST_ASSERT(!t->mode.levels, "%#lx is not mapped", gva);
	return gva;
}

void __tiny_poke(struct tiny_vm *t, gva_t gva, const u64 *words, int nr)
{
	for (int i = 0; i < nr; i++)
		memcpy(tiny_hva(t, gva + i * t->word), &words[i], t->word);
}

void tiny_poke_iret(struct tiny_vm *t, gva_t end, u64 ip, u64 sp, bool user)
{
	tiny_poke(t, end - TINY_IRET_SIZE, ip, user ? 0x33 : 0x10,
		  X86_EFLAGS_FIXED | X86_EFLAGS_IF, sp, user ? 0x2b : 0x18);
}

/* Put the code and the stack about where Linux would. */
static void map_guest(struct tiny_vm *t)
{
	const struct tiny_mode *mode = &t->mode;
	gva_t stack;

	if (!mode->levels) {
		t->code = tiny_alloc(t, PAGE_SIZE);
		t->top = tiny_alloc(t, TINY_STACK_SIZE) + TINY_STACK_SIZE;
		return;
	}

	/* With PAE, the root need not be at the start of a page. */
	t->sregs.cr3 = tiny_alloc(t, PAGE_SIZE) + (mode->levels == 3 ? 0x60 : 0);

	if (t->word == sizeof(u32)) {
		t->code = mode->user ? 0x08048000 : 0xc1000000;
		stack = mode->user ? 0xbf400000 : 0xf0400000;
	} else {
		t->code = mode->user ? 0x555555554000 : 0xffffffff81000000;
		if (mode->levels == 5)
			stack = mode->user ? 0x00fe7ffc40000000 : 0xffa0490040000000;
		else
			stack = mode->user ? 0x00007ffc40000000 : 0xffffc90040000000;
	}
	tiny_map_new(t, t->code, PAGE_SIZE, mode->user);

	if (mode->large) {
		u64 size = BIT_ULL(level_shift(t, mode->large));
		gpa_t gpa = tiny_alloc(t, 4 * TINY_STACK_SIZE) + 2 * TINY_STACK_SIZE;

		if (mode->high) {
			gpa += 5 * SZ_4G;
			vm_userspace_mem_region_add(t->vm, VM_MEM_SRC_ANONYMOUS, gpa, 1,
						    TINY_STACK_SIZE / PAGE_SIZE, 0);
			memset(addr_gpa2hva(t->vm, gpa), 0, TINY_STACK_SIZE);
		}
		tiny_map(t, stack, align_down(gpa, size), mode->large, mode->user);
		stack += gpa % size;
	} else {
		stack += SZ_1M;
		tiny_map_new(t, stack, TINY_STACK_SIZE, mode->user);
	}
	t->top = stack + TINY_STACK_SIZE;
}

static void init_sregs(struct tiny_vm *t)
{
	const struct tiny_mode *mode = &t->mode;
	struct kvm_sregs *sregs = &t->sregs;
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

struct tiny_vm *tiny_create(struct tiny_mode mode)
{
	struct tiny_vm *t = calloc(1, sizeof(*t));

	TEST_ASSERT(t, "Out of memory");

	if (mode.levels == 5 && !kvm_cpu_has(X86_FEATURE_LA57))
		perf_guest_skip("No 5-level paging");
	if (mode.large == 3 && !kvm_cpu_has(X86_FEATURE_GBPAGES))
		perf_guest_skip("No 1G pages");
	if (!(kvm_check_cap(KVM_CAP_VM_TYPES) & BIT(mode.vm_type)))
		perf_guest_skip("No such type of VM");

	t->mode = mode;
	t->word = mode.levels > 3 && !mode.compat ? sizeof(u64) : sizeof(u32);
	t->attr = perf_guest_attr();

	t->vm = vm_create_barebones_type(mode.vm_type);
	if (mode.irqchip)
		vm_create_irqchip(t->vm);
	vm_userspace_mem_region_add(t->vm, VM_MEM_SRC_ANONYMOUS, TINY_RAM, 0,
				    TINY_RAM_SIZE / PAGE_SIZE, 0);
	t->free = TINY_RAM + TINY_RAM_SIZE;

	t->vcpu = __vm_vcpu_add(t->vm, mode.vcpu_id);
	vcpu_init_cpuid(t->vcpu, kvm_get_supported_cpuid());
	init_sregs(t);
	map_guest(t);

	memcpy(tiny_hva(t, t->code), t->word == sizeof(u64) ? tiny_code64 : tiny_code32, LEAF + 2);
	t->leaf = t->code + LEAF;
	for (int i = 0; i < TINY_DEPTH; i++)
		t->callers[i] = t->leaf - (i + 1) * FUNCTION;

	t->regs.rip = t->code;
	/* The frames straddle the start of a page. */
	t->regs.rsp = t->top - PAGE_SIZE + 0x80;
	/* Some emulators let no interrupt end a guest that has IF clear. */
	t->regs.rflags = X86_EFLAGS_FIXED | X86_EFLAGS_IF | 3 * X86_EFLAGS_IOPL;
	return t;
}

void tiny_load(struct tiny_vm *t)
{
	vcpu_sregs_set(t->vcpu, &t->sregs);
	vcpu_regs_set(t->vcpu, &t->regs);
	t->loaded = true;
}

void tiny_start_at_leaf(struct tiny_vm *t, gva_t sp, gva_t fp)
{
	t->regs.rip = t->leaf;
	t->regs.rsp = sp;
	t->regs.rbp = fp;
	t->loaded = false;
}

void tiny_set_leaf(struct tiny_vm *t, const void *code, size_t size)
{
	memcpy(tiny_hva(t, t->leaf), code, size);
}

void tiny_next(struct tiny_vm *t)
{
	struct perf_guest_sample *s = &t->sample;
	int retries = 2;

	if (!t->loaded)
		tiny_load(t);

	for (;;) {
		perf_guest_next(t->event, t->vcpu, s);
		if (s->in_guest ? s->ip != t->leaf : s->nr_guest < 2 || s->guest[1] != t->leaf)
			continue;

		/* Any page is unreadable for a moment if the host migrates it. */
		if ((s->info->chain_status != PERF_GUEST_STATUS_UNREADABLE &&
		     s->info->stack_status != PERF_GUEST_STATUS_UNREADABLE) || !retries--)
			return;
	}
}

void tiny_sample(struct tiny_vm *t)
{
	if (t->event)
		perf_guest_close(t->event);
	t->event = perf_guest_open(&t->attr, 0);
	tiny_next(t);
}

void __tiny_assert_chain(struct tiny_vm *t, u8 status, const u64 *ips, int nr)
{
	const struct perf_guest_sample *s = &t->sample;

	if (s->info->chain_status == status && s->nr_guest == 2 + nr &&
	    !memcmp(s->guest + 2, ips, nr * sizeof(*ips)))
		return;

	perf_guest_dump(s);
	for (int i = 0; i < nr && i < 14; i++)
		ksft_print_msg("wanted chain %d: %#lx\n", 2 + i, ips[i]);
	TEST_FAIL("Wanted chain status %u and %d entries after the leaf", status, nr);
}

static bool is_copy(struct tiny_vm *t, const struct perf_guest_segment *seg,
		    struct tiny_range range)
{
	const void *data = perf_guest_segment_data(seg);
	u64 size;

	if (seg->address != range.start || seg->valid != range.end - range.start)
		return false;

	for (u64 done = 0; done < seg->valid; done += size) {
		gva_t gva = t->sregs.ss.base + seg->address + done;

		size = min(seg->valid - done, PAGE_SIZE - gva % PAGE_SIZE);
		if (memcmp(data + done, tiny_hva(t, gva), size))
			return false;
	}

	return true;
}

void __tiny_assert_stack(struct tiny_vm *t, u8 status, const struct tiny_range *ranges, int nr)
{
	const struct perf_guest_sample *s = &t->sample;
	bool same = s->info->stack_status == status && s->nr_segments == nr;

	for (int i = 0; same && i < nr; i++)
		same = is_copy(t, s->segments[i], ranges[i]);
	if (same)
		return;

	perf_guest_dump(s);
	for (int i = 0; i < nr; i++)
		ksft_print_msg("wanted segment %d: %lu bytes at %#lx\n", i,
			       ranges[i].end - ranges[i].start, ranges[i].start);
	TEST_FAIL("Wanted stack status %u and %d segments with the guest's bytes", status, nr);
}
