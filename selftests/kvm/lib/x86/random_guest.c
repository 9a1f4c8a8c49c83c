// SPDX-License-Identifier: GPL-2.0-only
/*
 * Random bytes would stop a walk at its first step.  Build tables in which every
 * address is mapped and a stack that is full of frames, and spoil a share of each.
 */
#include <linux/perf_event.h>

#include "apic.h"
#include "processor.h"
#include "random_guest.h"

#define PTE_P		BIT_ULL(0)
#define PTE_RW		BIT_ULL(1)
#define PTE_US		BIT_ULL(2)
#define PTE_A		BIT_ULL(5)
#define PTE_PS		BIT_ULL(7)
#define PTE_TABLE	(PTE_P | PTE_RW | PTE_US | PTE_A)

/* The image: two tables per level, the tables that map() adds, and the stack. */
#define NR_PAGES	(RANDOM_GUEST_SIZE / PAGE_SIZE)
#define FIRST_PRIVATE	8
#define FIRST_STACK	20
#define STACK_SIZE	((NR_PAGES - FIRST_STACK) * PAGE_SIZE)

/* Where a page of stack has the saved registers of an interrupt. */
#define PT_REGS		0x120
#define PT_REGS_IP	(PT_REGS + 16 * 8)

#define ROOT_GPA	0xfd000000
#define CODE_GPA	(ROOT_GPA + PAGE_SIZE)
#define BOOT_SIZE	(2 * PAGE_SIZE)

/* The second half of the code page holds pairs of stack and frame pointers. */
#define POINTERS	0x800
#define LOOP_SIZE	32

enum { LOOP_SPIN, LOOP_CPUID, LOOP_PIO, LOOP_READ, LOOP_HALT, NR_LOOPS };

/* Load the next pair, do one thing, and repeat: each interrupt finds another. */
asm(".macro guest_loop r, insn:vararg\n"
	"1:	mov (%\\r\\()si, %\\r\\()di), %\\r\\()sp\n"
	"	mov 8(%\\r\\()si, %\\r\\()di), %\\r\\()bp\n"
	"	\\insn\n"
	"	add $16, %edi\n"
	"	and $" __stringify(POINTERS) " - 1, %edi\n"
	"	jmp 1b\n"
	"	.balign " __stringify(LOOP_SIZE) "\n"
	".endm\n"

	".macro guest_loops r\n"
	"	guest_loop \\r, nop\n"
	"	guest_loop \\r, cpuid\n"
	"	guest_loop \\r, in $0x21, %al\n"
	"	guest_loop \\r, mov (%\\r\\()bp), %eax\n"
	"	guest_loop \\r, hlt\n"
	".endm\n"

	".pushsection .rodata\n"
	"	.balign " __stringify(LOOP_SIZE) "\n"
	"random_guest_code:\n"
	"	.code32\n"
	"	guest_loops e\n"
	"	.code64\n"
	"	guest_loops r\n"
	".popsection");

extern const u8 random_guest_code[2 * NR_LOOPS * LOOP_SIZE];

/* kvm_random_u64() never sets bits 31 and 63. */
u64 random_word(struct kvm_random_state *rng)
{
	return kvm_random_u64(rng) ^ ((u64)kvm_random_u32(rng) << 1) * (BIT_ULL(32) + 1);
}

static bool is_junk(struct random_guest *g)
{
	return __kvm_random_bool(g->rng, g->junk_percent);
}

static int entry_size(struct random_guest *g)
{
	return g->levels == 2 ? sizeof(u32) : sizeof(u64);
}

static int word_size(struct random_guest *g)
{
	return g->levels > 3 ? sizeof(u64) : sizeof(u32);
}

static int level_shift(struct random_guest *g, int level)
{
	return PAGE_SHIFT + (level - 1) * (g->levels == 2 ? 10 : 9);
}

static u64 entry_offset(struct random_guest *g, gva_t gva, int level)
{
	return ((gva >> level_shift(g, level)) * entry_size(g)) % PAGE_SIZE;
}

static u64 load(const void *p, int size)
{
	return size == sizeof(u32) ? *(const u32 *)p : *(const u64 *)p;
}

static void store(void *p, int size, u64 value)
{
	if (size == sizeof(u32))
		*(u32 *)p = value;
	else
		*(u64 *)p = value;
}

static gva_t canonical(struct random_guest *g, gva_t gva)
{
	int unused = 64 - level_shift(g, g->levels + 1);

	return g->levels > 3 ? (s64)(gva << unused) >> unused : (u32)gva;
}

static gpa_t random_copy_of(struct random_guest *g, int page)
{
	return RANDOM_GUEST_GPA(random_below(g->rng, RANDOM_GUEST_COPIES), is_junk(g)) +
	       page * PAGE_SIZE;
}

static gpa_t random_non_ram(struct kvm_random_state *rng)
{
	static const gpa_t gpas[] = {
		RANDOM_GUEST_DEVICE_GPA,
		RANDOM_GUEST_GPA(0, 0) + RANDOM_GUEST_SIZE,
		RANDOM_GUEST_GPA(1, 0) - PAGE_SIZE,
		APIC_DEFAULT_GPA,
	};

	return gpas[random_below(rng, ARRAY_SIZE(gpas))];
}

/* An address at which arithmetic wraps, or at which paging does. */
static gva_t random_edge(struct random_guest *g)
{
	const gva_t edges[] = { 0, BIT_ULL(31), BIT_ULL(32), BIT_ULL(47), BIT_ULL(56) };
	gva_t edge = edges[random_below(g->rng, ARRAY_SIZE(edges))];

	return kvm_random_bool(g->rng) ? edge : -edge;
}

static gva_t random_page(struct random_guest *g)
{
	switch (random_below(g->rng, 4)) {
	case 0:
		return canonical(g, -PAGE_SIZE);
	case 1:
		return canonical(g, random_edge(g) - PAGE_SIZE);
	case 2:
		return (u32)random_word(g->rng) & -PAGE_SIZE;
	default:
		return canonical(g, random_word(g->rng) & -PAGE_SIZE);
	}
}

static gva_t random_pointer(struct random_guest *g)
{
	gva_t gva = g->stack + (random_below(g->rng, STACK_SIZE) & -16);

	switch (random_below(g->rng, 16)) {
	case 0:
		return random_word(g->rng);
	case 1 ... 3:
		return canonical(g, random_word(g->rng) & -8);
	case 4:
		return random_edge(g) - 4 * random_below(g->rng, 8);
	case 5:
		return (gva & -PAGE_SIZE) - random_below(g->rng, 17);
	case 6:
		return (gva & -PAGE_SIZE) + PT_REGS + 1;
	case 7:
		return random_non_ram(g->rng) - 8 * random_below(g->rng, 2);
	default:
		return gva;
	}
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
		return random_copy_of(g, random_below(g->rng, NR_PAGES)) | flags;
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
	u64 entry = random_copy_of(g, page) | PTE_TABLE;

	if (level == 1 && !g->user)
		entry &= ~PTE_US;

	return is_junk(g) ? spoil_entry(g, entry) : entry;
}

/* KVM loads no PDPTE if one of them has a reserved bit set. */
static u64 legalize(struct random_guest *g, int level, u64 entry)
{
	return level == 3 && g->levels == 3 ? (u32)entry & (-PAGE_SIZE | PTE_P) : entry;
}

static void fill_table(struct random_guest *g, u8 *table, int level)
{
	for (int i = 0; i < PAGE_SIZE; i += entry_size(g)) {
		int page = level > 1 ? (level - 2) * 2 + random_below(g->rng, 2) :
				       kvm_random_u32_in_range(g->rng, FIRST_STACK, NR_PAGES - 1);

		store(table + i, entry_size(g), legalize(g, level, random_entry(g, level, page)));
	}
}

/* Map one page, through tables that only other such pages share. */
static void map(struct random_guest *g, gva_t gva, u64 pte)
{
	u8 *entry = g->boot + entry_offset(g, gva, g->levels);

	for (int level = g->levels; level > 1; level--) {
		u64 page = load(entry, entry_size(g)) >> PAGE_SHIFT;

		if (page >= g->nr_pages || g->level_of[page] != level - 1) {
			page = g->nr_pages++;
			TEST_ASSERT(page < FIRST_STACK, "Out of page tables");
			g->level_of[page] = level - 1;
			fill_table(g, g->image + page * PAGE_SIZE, level - 1);
		}

		store(entry, entry_size(g), legalize(g, level, page * PAGE_SIZE | PTE_TABLE));
		entry = g->image + page * PAGE_SIZE + entry_offset(g, gva, level - 1);
	}

	store(entry, entry_size(g), pte);
}

static void fill_tables(struct random_guest *g)
{
	for (int page = 0; page < 2 * (g->levels - 1); page++)
		fill_table(g, g->image + page * PAGE_SIZE, page / 2 + 1);
	fill_table(g, g->boot, g->levels);

	g->nr_pages = FIRST_PRIVATE;
	for (int page = FIRST_STACK; page < NR_PAGES; page++)
		map(g, canonical(g, g->stack + (page - FIRST_STACK) * PAGE_SIZE),
		    random_entry(g, 1, page));

	map(g, g->code[0], CODE_GPA | PTE_P | PTE_A);
	map(g, g->code[1], CODE_GPA | PTE_P | PTE_A | PTE_US);
}

static u64 random_junk(struct random_guest *g, gva_t here)
{
	static const u64 markers[] = {
		PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER, PERF_CONTEXT_GUEST,
		PERF_CONTEXT_GUEST_KERNEL, PERF_CONTEXT_GUEST_USER, PERF_CONTEXT_MAX,
	};

	switch (random_below(g->rng, 8)) {
	case 0:
		return 0;
	case 1:
		return here;
	case 2:
		return markers[random_below(g->rng, ARRAY_SIZE(markers))];
	default:
		return random_pointer(g);
	}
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

static void fill_stack_page(struct random_guest *g, u8 *page, gva_t gva)
{
	/* Frames that each have a page to themselves use up the most reads. */
	int reach = is_junk(g) ? 2 * PAGE_SIZE : 128;
	int word = word_size(g);

	for (int i = 0; i < PAGE_SIZE; i += 2 * word) {
		u64 fp = gva + i + 16 + (random_below(g->rng, reach) & -16);
		u64 ip = g->code[0] + random_below(g->rng, SZ_128M) - SZ_64M;

		store(page + i, word, is_junk(g) ? random_junk(g, gva + i) : fp);
		store(page + i + word, word, is_junk(g) ? random_junk(g, gva + i) : ip);
	}

	put_interrupt_frame(g, (u64 *)(page + PT_REGS_IP));
	if (!random_below(g->rng, 4))
		put_interrupt_frame(g, (u64 *)(page + PAGE_SIZE) - 5 - 2 * random_below(g->rng, 2));
	else
		store(page + PAGE_SIZE - word, word, random_pointer(g));
}

static void fill_code_page(struct random_guest *g, u8 *page)
{
	memcpy(page, random_guest_code, sizeof(random_guest_code));

	for (u64 *pair = (u64 *)(page + POINTERS); pair < (u64 *)(page + PAGE_SIZE); pair += 2) {
		pair[0] = random_pointer(g);
		pair[1] = kvm_random_bool(g->rng) ? pair[0] + 16 * random_below(g->rng, 8) :
						    random_pointer(g);
	}
}

/* @g->words is a hash set, in which 0 marks a free place. */
static u64 *find_word(struct random_guest *g, u64 word)
{
	u64 i = (word * 0x9e3779b97f4a7c15) >> 32;

	while (g->words[i %= ARRAY_SIZE(g->words)] && g->words[i] != word)
		i++;

	return &g->words[i];
}

static void add_words(struct random_guest *g, const u8 *mem, size_t size)
{
	for (int word = sizeof(u32); word <= word_size(g); word *= 2) {
		for (size_t i = 0; i < size; i += word)
			*find_word(g, load(mem + i, word)) = load(mem + i, word);
	}
}

/* Whether @word, which is not 0, is somewhere in the guest's memory. */
bool random_guest_has_word(struct random_guest *g, u64 word)
{
	return *find_word(g, word);
}

struct random_guest *random_guest_create(struct kvm_random_state *rng, int levels)
{
	struct random_guest *g = calloc(1, sizeof(*g));

	TEST_ASSERT(g, "Out of memory");
	g->rng = rng;
	g->levels = levels;
	g->pse = __kvm_random_bool(rng, 75);
	g->nx = kvm_random_bool(rng);
	g->user = __kvm_random_bool(rng, 30);
	g->junk_percent = 2 << random_below(rng, 5);
	g->stack_base = __kvm_random_bool(rng, 75) ? 0 : random_word(rng) >> random_below(rng, 64);
	g->boot = kvm_mmap(BOOT_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	for (u64 *reg = (u64 *)&g->regs.r8; reg <= (u64 *)&g->regs.r15; reg++)
		*reg = random_word(rng);
	g->regs.rflags = X86_EFLAGS_FIXED | X86_EFLAGS_IF | X86_EFLAGS_IOPL;

	if (levels) {
		g->code[0] = random_page(g) ^ random_below(rng, 2) * PAGE_SIZE;
		g->code[1] = g->code[0] ^ PAGE_SIZE;
		g->stack = canonical(g, random_page(g) - STACK_SIZE / 2);
		fill_tables(g);
	} else {
		g->code[0] = CODE_GPA;
		g->code[1] = CODE_GPA;
		g->stack = RANDOM_GUEST_GPA(1, 0) + FIRST_STACK * PAGE_SIZE;
	}

	for (int page = FIRST_STACK; page < NR_PAGES; page++)
		fill_stack_page(g, g->image + page * PAGE_SIZE,
				g->stack + (page - FIRST_STACK) * PAGE_SIZE);
	fill_code_page(g, g->boot + PAGE_SIZE);

	/* Anything can end up as a page table.  Leave the CPU no bit to set. */
	for (int i = 0; i < RANDOM_GUEST_SIZE; i += entry_size(g)) {
		if (g->image[i] & PTE_P)
			g->image[i] |= PTE_A;
	}

	add_words(g, g->image, RANDOM_GUEST_SIZE);
	add_words(g, g->boot, BOOT_SIZE);

	g->vm = vm_create_barebones();
	vm_create_irqchip(g->vm);
	vm_set_user_memory_region(g->vm, RANDOM_GUEST_SLOT, 0, ROOT_GPA, BOOT_SIZE, g->boot);

	return g;
}

void random_guest_free(struct random_guest *g)
{
	kvm_vm_free(g->vm);
	kvm_munmap(g->boot, BOOT_SIZE);
	free(g);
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
		.cr0 = X86_CR0_PE | X86_CR0_NE | (g->levels ? X86_CR0_PG : 0),
		.cr3 = __kvm_random_bool(rng, 95) ? ROOT_GPA : random_non_ram(rng),
		.cr4 = (g->pse ? X86_CR4_PSE : 0) | (g->levels > 2 ? X86_CR4_PAE : 0) |
		       (g->levels > 4 ? X86_CR4_LA57 : 0),
		.efer = (g->nx ? EFER_NX : 0) | (g->levels > 3 ? EFER_LME | EFER_LMA : 0),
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

/* Give @vcpu a new state, whatever it ran into.  Threads can do so in parallel. */
void random_guest_restart(struct random_guest *g, struct kvm_vcpu *vcpu,
			  struct kvm_random_state *rng)
{
	bool is_64bit = g->levels > 3 && (g->code[0] > UINT_MAX || __kvm_random_bool(rng, 75));
	bool user = g->user ^ __kvm_random_bool(rng, 20);
	int loop = kvm_random_bool(rng) ? LOOP_SPIN : random_below(rng, NR_LOOPS);
	gva_t code = g->code[user || __kvm_random_bool(rng, 20)];
	struct kvm_mp_state mp_state = { KVM_MP_STATE_RUNNABLE };
	struct kvm_vcpu_events events = { };
	struct kvm_regs regs = g->regs;

	/* Complete any I/O, which would otherwise be done to the new state. */
	vcpu->run->immediate_exit = 1;
	while (vcpu->run->exit_reason == KVM_EXIT_MMIO && !__vcpu_run(vcpu))
		;
	vcpu->run->immediate_exit = 0;

	regs.rip = code + (is_64bit * NR_LOOPS + loop) * LOOP_SIZE;
	regs.rsi = code + POINTERS;
	regs.rdi = random_below(rng, POINTERS) & -16;
	regs.rsp = load(g->boot + PAGE_SIZE + POINTERS + regs.rdi, sizeof(u64));
	regs.rbp = regs.rsp;

	set_mode(g, vcpu, rng, user, is_64bit);
	vcpu_regs_set(vcpu, &regs);
	vcpu_events_set(vcpu, &events);
	vcpu_mp_state_set(vcpu, &mp_state);
}

static const void *gpa_contents(struct random_guest *g, gpa_t gpa)
{
	u64 offset = gpa % RANDOM_GUEST_GPA(0, 1);

	if (gpa - ROOT_GPA < BOOT_SIZE)
		return g->boot + (gpa - ROOT_GPA);

	if (gpa >= RANDOM_GUEST_DEVICE_GPA || offset >= RANDOM_GUEST_SIZE)
		return NULL;

	return g->image + offset;
}

/*
 * Return what a read of @gva must yield, up to the end of its page, or NULL if it
 * must fail.  It may fail in any case: this ignores reserved bits and memslots.
 */
const void *random_guest_translate(struct random_guest *g, u64 cr3, gva_t gva, bool *user)
{
	gpa_t gpa = cr3 & PHYSICAL_PAGE_MASK;

	*user = true;
	if (gva != canonical(g, gva))
		return NULL;

	for (int level = g->levels; level; level--) {
		const void *p = gpa_contents(g, gpa + entry_offset(g, gva, level));
		u64 entry = p ? load(p, entry_size(g)) : 0;
		u64 size = BIT_ULL(level_shift(g, level));

		if (!(entry & PTE_P))
			return NULL;

		if (level != 3 || g->levels != 3)
			*user &= !!(entry & PTE_US);

		gpa = entry & PHYSICAL_PAGE_MASK;
		if (level == 1 || ((entry & PTE_PS) && (g->levels > 2 || g->pse)))
			return gpa_contents(g, (gpa & -size) + gva % size);
	}

	return gpa_contents(g, gva);
}
