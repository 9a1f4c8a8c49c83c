// SPDX-License-Identifier: GPL-2.0-only
/*
 * The random guest's code, page tables and modes on x86.
 */
#include "random_guest.h"

#define PTE_P		BIT_ULL(0)
#define PTE_RW		BIT_ULL(1)
#define PTE_US		BIT_ULL(2)
#define PTE_A		BIT_ULL(5)
#define PTE_PS		BIT_ULL(7)
#define PTE_TABLE	(PTE_P | PTE_RW | PTE_US | PTE_A)

#define NR_PAGES	(RANDOM_GUEST_SIZE / PAGE_SIZE)
#define FIRST_PRIVATE	8
#define FIRST_STACK	(RANDOM_STACK_OFFSET / PAGE_SIZE)

asm(".macro guest_loop r, insn:vararg\n"
	"1:	mov (%\\r\\()si, %\\r\\()di), %\\r\\()sp\n"
	"	mov 8(%\\r\\()si, %\\r\\()di), %\\r\\()bp\n"
	"	\\insn\n"
	"	add $16, %edi\n"
	"	and $" __stringify(RANDOM_POINTERS) " - 1, %edi\n"
	"	jmp 1b\n"
	"	.balign " __stringify(RANDOM_LOOP_SIZE) "\n"
	".endm\n"

	".macro guest_loops r\n"
	"	guest_loop \\r, nop\n"
	"	guest_loop \\r, cpuid\n"
	"	guest_loop \\r, in $0x21, %al\n"
	"	guest_loop \\r, mov (%\\r\\()bp), %eax\n"
	"	guest_loop \\r, hlt\n"
	".endm\n"

	".pushsection .rodata\n"
	"	.balign " __stringify(RANDOM_LOOP_SIZE) "\n"
	"random_guest_code:\n"
	"	.code32\n"
	"	guest_loops e\n"
	"	.code64\n"
	"	guest_loops r\n"
	".popsection");

extern const u8 random_guest_code[2 * NR_LOOPS * RANDOM_LOOP_SIZE];

static int entry_size(struct random_guest *g)
{
	return g->arch.levels == 2 ? sizeof(u32) : sizeof(u64);
}

static int level_shift(struct random_guest *g, int level)
{
	return PAGE_SHIFT + (level - 1) * (g->arch.levels == 2 ? 10 : 9);
}

static u64 entry_offset(struct random_guest *g, gva_t gva, int level)
{
	return ((gva >> level_shift(g, level)) * entry_size(g)) % PAGE_SIZE;
}

gva_t random_arch_canonical(struct random_guest *g, gva_t gva)
{
	int unused = 64 - level_shift(g, g->arch.levels + 1);

	return g->arch.levels > 3 ? (s64)(gva << unused) >> unused : (u32)gva;
}

static u64 spoil_entry(struct random_guest *g, u64 entry)
{
	u64 flags = entry % PAGE_SIZE;

	switch (random_below(g->rng, 8)) {
	case 0:
		return random_word(g->rng);
	case 1:
		return entry ^ PTE_P;
	case 2:
		return entry ^ PTE_US;
	case 3:
		/* Tables as data, data as tables, and tables that contain themselves. */
		return random_copy_of(g, random_below(g->rng, NR_PAGES) * PAGE_SIZE) | flags;
	case 4:
		return random_below(g->rng, 3) * SZ_2M | flags | PTE_PS;
	case 5:
		return random_non_ram(g->rng) | flags;
	default:
		return entry ^ BIT_ULL(random_below(g->rng, 64));
	}
}

/* An entry at @level for page @page of the image. */
static u64 random_entry(struct random_guest *g, int level, int page)
{
	u64 entry = random_copy_of(g, page * PAGE_SIZE) | PTE_TABLE;

	if (level == 1 && !g->user)
		entry &= ~PTE_US;

	return random_is_junk(g) ? spoil_entry(g, entry) : entry;
}

/* KVM loads no PDPTE if one of them has a reserved bit set. */
static u64 legalize(struct random_guest *g, int level, u64 entry)
{
	return level == 3 && g->arch.levels == 3 ? (u32)entry & (-PAGE_SIZE | PTE_P) : entry;
}

static void fill_table(struct random_guest *g, u8 *table, int level)
{
	for (int i = 0; i < PAGE_SIZE; i += entry_size(g)) {
		int page = level > 1 ? (level - 2) * 2 + random_below(g->rng, 2) :
				       kvm_random_u32_in_range(g->rng, FIRST_STACK, NR_PAGES - 1);

		random_store(table + i, entry_size(g),
			     legalize(g, level, random_entry(g, level, page)));
	}
}

/* Map one page, through tables that only other such pages share. */
static void map(struct random_guest *g, gva_t gva, u64 pte)
{
	u8 *entry = g->boot + entry_offset(g, gva, g->arch.levels);

	for (int level = g->arch.levels; level > 1; level--) {
		u64 page = random_load(entry, entry_size(g)) >> PAGE_SHIFT;

		if (page >= g->arch.nr_pages || g->arch.level_of[page] != level - 1) {
			page = g->arch.nr_pages++;
			TEST_ASSERT(page < FIRST_STACK, "Out of page tables");
			g->arch.level_of[page] = level - 1;
			fill_table(g, g->image + page * PAGE_SIZE, level - 1);
		}

		random_store(entry, entry_size(g),
			     legalize(g, level, page * PAGE_SIZE | PTE_TABLE));
		entry = g->image + page * PAGE_SIZE + entry_offset(g, gva, level - 1);
	}

	random_store(entry, entry_size(g), pte);
}

static void fill_tables(struct random_guest *g)
{
	for (int page = 0; page < 2 * (g->arch.levels - 1); page++)
		fill_table(g, g->image + page * PAGE_SIZE, page / 2 + 1);
	fill_table(g, g->boot, g->arch.levels);

	g->arch.nr_pages = FIRST_PRIVATE;
	for (int page = FIRST_STACK; page < NR_PAGES; page++)
		map(g, random_arch_canonical(g, g->stack + (page - FIRST_STACK) * PAGE_SIZE),
		    random_entry(g, 1, page));

	map(g, g->code[0], RANDOM_CODE_GPA | PTE_P | PTE_A);
	map(g, g->code[1], RANDOM_CODE_GPA | PTE_P | PTE_A | PTE_US);
}

static void put_interrupt_frame(struct random_guest *g, u64 *frame)
{
	bool user = kvm_random_bool(g->rng);

	frame[0] = random_junk(g, g->code[user]);
	frame[1] = user ? 0x33 : 0x10;
	frame[2] = X86_EFLAGS_FIXED | X86_EFLAGS_IF;
	frame[3] = random_pointer(g);
	frame[4] = user ? 0x2b : 0x18;
}

void random_arch_put_exceptions(struct random_guest *g, u8 *page)
{
	put_interrupt_frame(g, (u64 *)(page + RANDOM_PT_REGS + TINY_PT_REGS_SIZE - TINY_IRET_SIZE));
	if (!random_below(g->rng, 4))
		put_interrupt_frame(g, (u64 *)(page + PAGE_SIZE) - 5 - 2 * random_below(g->rng, 2));
	else
		random_store(page + PAGE_SIZE - g->word, g->word, random_pointer(g));
}

void random_arch_create(struct random_guest *g, int mode)
{
	const int levels[] = { 4, 2, 3, 0, 4, kvm_cpu_has(X86_FEATURE_LA57) ? 5 : 4 };
	struct random_guest_arch *arch = &g->arch;
	struct kvm_random_state *rng = g->rng;

	arch->levels = levels[mode];
	arch->pse = __kvm_random_bool(rng, 75);
	arch->nx = kvm_random_bool(rng);
	g->paging = arch->levels;
	g->word = arch->levels > 3 ? sizeof(u64) : sizeof(u32);
	g->stack_base = __kvm_random_bool(rng, 75) ? 0 : random_word(rng) >> random_below(rng, 64);

	for (u64 *reg = (u64 *)&arch->regs.r8; reg <= (u64 *)&arch->regs.r15; reg++)
		*reg = random_word(rng);
	arch->regs.rflags = X86_EFLAGS_FIXED | X86_EFLAGS_IF | X86_EFLAGS_IOPL;

	if (g->paging) {
		g->code[0] = random_page(g) ^ random_below(rng, 2) * PAGE_SIZE;
		g->code[1] = g->code[0] ^ PAGE_SIZE;
		g->stack = random_arch_canonical(g, random_page(g) - RANDOM_STACK_SIZE / 2);
		fill_tables(g);
	}
	random_fill_stack(g);
	memcpy(g->boot + PAGE_SIZE, random_guest_code, sizeof(random_guest_code));

	/* Anything can end up as a page table.  Leave the CPU no bit to set. */
	for (int i = 0; i < RANDOM_GUEST_SIZE; i += entry_size(g)) {
		if (g->image[i] & PTE_P)
			g->image[i] |= PTE_A;
	}

	g->vm = vm_create_barebones();
	vm_create_irqchip(g->vm);
}

struct kvm_vcpu *random_guest_add_vcpu(struct random_guest *g, u32 id)
{
	struct kvm_vcpu *vcpu = __vm_vcpu_add(g->vm, id);

	vcpu_init_cpuid(vcpu, kvm_get_supported_cpuid());
	return vcpu;
}

static void set_mode(struct random_guest *g, struct kvm_vcpu *vcpu,
		     struct kvm_random_state *rng, bool user, bool is_64bit)
{
	struct kvm_segment flat = {
		.limit = -1, .selector = user ? 0x2b : 0x18, .dpl = user ? 3 : 0,
		.type = 3, .present = 1, .s = 1, .db = 1, .g = 1,
	};
	/* There is no IDT: any fault is a triple fault. */
	struct kvm_sregs sregs = {
		.cs = flat, .ds = flat, .es = flat, .fs = flat, .gs = flat, .ss = flat,
		.tr = { .limit = 0x67, .type = 11, .present = 1 },
		.ldt = { .unusable = 1 },
		.cr0 = X86_CR0_PE | X86_CR0_NE | (g->paging ? X86_CR0_PG : 0),
		.cr3 = __kvm_random_bool(rng, 95) ? RANDOM_BOOT_GPA : random_non_ram(rng),
		.cr4 = (g->arch.pse ? X86_CR4_PSE : 0) | (g->arch.levels > 2 ? X86_CR4_PAE : 0) |
		       (g->arch.levels > 4 ? X86_CR4_LA57 : 0),
		.efer = (g->arch.nx ? EFER_NX : 0) | (g->arch.levels > 3 ? EFER_LME | EFER_LMA : 0),
		.apic_base = APIC_DEFAULT_GPA | MSR_IA32_APICBASE_ENABLE,
	};

	sregs.cr3 |= random_below(rng, 4) << 3;
	sregs.cs.selector = user ? 0x33 : 0x10;
	sregs.cs.type = 11;
	sregs.cs.l = is_64bit;
	sregs.cs.db = !is_64bit;
	sregs.ss.base = g->stack_base;
	sregs.ss.db = __kvm_random_bool(rng, 95);

	vcpu_sregs_set(vcpu, &sregs);
}

void random_guest_restart(struct random_guest *g, struct kvm_vcpu *vcpu,
			  struct kvm_random_state *rng)
{
	bool is_64bit = g->word == sizeof(u64) &&
			(g->code[0] > UINT_MAX || __kvm_random_bool(rng, 75));
	bool user = g->user ^ __kvm_random_bool(rng, 20);
	int loop = kvm_random_bool(rng) ? LOOP_SPIN : random_below(rng, NR_LOOPS);
	gva_t code = g->code[user || __kvm_random_bool(rng, 20)];
	struct kvm_mp_state mp_state = { KVM_MP_STATE_RUNNABLE };
	struct kvm_vcpu_events events = { };
	struct kvm_regs regs = g->arch.regs;

	random_complete_io(vcpu);

	regs.rip = code + (is_64bit * NR_LOOPS + loop) * RANDOM_LOOP_SIZE;
	regs.rsi = code + RANDOM_POINTERS;
	regs.rdi = random_below(rng, RANDOM_POINTERS) & -16;
	regs.rsp = random_load(g->boot + PAGE_SIZE + RANDOM_POINTERS + regs.rdi, sizeof(u64));
	regs.rbp = regs.rsp;

	set_mode(g, vcpu, rng, user, is_64bit);
	vcpu_regs_set(vcpu, &regs);
	vcpu_events_set(vcpu, &events);
	vcpu_mp_state_set(vcpu, &mp_state);
}

const void *random_arch_translate(struct random_guest *g, const struct perf_guest_info *info,
				  gva_t gva, bool *user)
{
	gpa_t gpa = info->root[0] & PHYSICAL_PAGE_MASK;

	*user = true;
	if (gva != random_arch_canonical(g, gva))
		return NULL;

	for (int level = g->arch.levels; level; level--) {
		const void *p = random_gpa_contents(g, gpa + entry_offset(g, gva, level));
		u64 entry = p ? random_load(p, entry_size(g)) : 0;
		u64 size = BIT_ULL(level_shift(g, level));

		if (!(entry & PTE_P))
			return NULL;

		if (level != 3 || g->arch.levels != 3)
			*user &= !!(entry & PTE_US);

		gpa = entry & PHYSICAL_PAGE_MASK;
		if (level == 1 || ((entry & PTE_PS) && (g->arch.levels > 2 || g->arch.pse)))
			return random_gpa_contents(g, (gpa & -size) + gva % size);
	}

	return random_gpa_contents(g, gva);
}

u64 random_guest_caller(struct random_guest *g, const struct perf_guest_sample *s, u64 *fp,
			bool at_end, bool *user)
{
	int word = s->info->mode & PERF_GUEST_MODE_64BIT ? sizeof(u64) : sizeof(u32);
	u64 frame = *fp, iret = frame - 1 + TINY_PT_REGS_SIZE - TINY_IRET_SIZE;

	*user = false;
	if (!(random_guest_gva(g, s, frame) % word)) {
		*fp = random_guest_read(g, s, frame);
		return random_guest_read(g, s, frame + word);
	}

	TEST_ASSERT(word == sizeof(u64) && frame % word == 1 &&
		    !(s->info->mode & PERF_GUEST_MODE_USER), "Followed the unaligned %#lx", frame);
	*fp = random_guest_read(g, s, frame - 1 + TINY_PT_REGS_BP);
	*user = random_guest_read(g, s, iret + word) & 3;
	return random_guest_read(g, s, iret);
}

bool random_guest_has_ip(struct random_guest *g, const struct perf_guest_sample *s, u64 ip)
{
	return random_guest_has_word(g, ip);
}

void random_guest_check_info(struct random_guest *g, const struct perf_guest_sample *s)
{
	const struct perf_guest_info *info = s->info;

	TEST_ASSERT_EQ(!!(info->mode & PERF_GUEST_MODE_PAGING), g->paging);
	TEST_ASSERT(info->root[0] <= UINT_MAX && !(info->root[1] | info->entry | info->pac_mask),
		    "Garbage in perf_guest_info");
}

bool random_guest_can_have(struct random_guest *g, const struct perf_guest_sample *s, int reg)
{
	u64 value = s->regs[reg];

	switch (reg) {
	case PERF_REG_X86_SI:
		return random_guest_is_code(g, value);
	case PERF_REG_X86_CS:
	case PERF_REG_X86_SS:
		return value <= 0xff &&
		       (value & 3) == (s->info->mode & PERF_GUEST_MODE_USER ? 3 : 0);
	case PERF_REG_X86_R8 ... PERF_REG_X86_R15:
		return !(s->info->mode & PERF_GUEST_MODE_64BIT) ||
		       value == (&g->arch.regs.r8)[reg - PERF_REG_X86_R8];
	default:
		return value <= UINT_MAX;
	}
}
