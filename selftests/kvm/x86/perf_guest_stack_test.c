// SPDX-License-Identifier: GPL-2.0-only
/*
 * Lay out stacks as guests do, and check where perf's copy of them ends and
 * which links from one stack to another it follows.
 */
#include "tiny_vm.h"

#define USER_STACK	0x7ffc00000000

/* No two words are alike, and none looks like a link. */
static void fill(struct tiny_vm *t, gva_t start, gva_t end)
{
	for (gva_t page = start; page != end; page += PAGE_SIZE) {
		u32 *words = tiny_hva(t, page);

		for (int i = 0; i < PAGE_SIZE / sizeof(*words); i++)
			words[i] = 0x50000000 | ((page & 0xffff000) + i);
	}
}

static struct tiny_vm *create(struct tiny_mode mode, unsigned int depth)
{
	struct tiny_vm *t = tiny_create(mode);

	fill(t, t->top - TINY_STACK_SIZE, t->top);
	tiny_start_at_leaf(t, t->top - depth, 0);
	return t;
}

#define CREATE(depth, ...) create((struct tiny_mode) { __VA_ARGS__ }, depth)

/* Add a stack of one page, and return its top. */
static gva_t add_stack(struct tiny_vm *t, gva_t start, bool user)
{
	tiny_map_new(t, start, PAGE_SIZE, user);
	fill(t, start, start + PAGE_SIZE);
	return start + PAGE_SIZE;
}

static void test_guard_page(const void *arg)
{
	static const int depths[] = { 1, 8, 13, PAGE_SIZE, PAGE_SIZE + 3, TINY_STACK_SIZE };
	struct tiny_vm *t = CREATE(0, .levels = 4);

	tiny_sample(t);
	tiny_assert_stack(t, UNMAPPED);

	for (int i = 0; i < ARRAY_SIZE(depths); i++) {
		tiny_start_at_leaf(t, t->top - depths[i], 0);
		tiny_sample(t);
		tiny_assert_stack(t, OK, { t->top - depths[i], t->top });
	}
}

static void test_align(const void *arg)
{
	struct tiny_vm *t = CREATE(TINY_STACK_SIZE - 8, .levels = 4);

	for (u32 align = 64; align <= SZ_64K; align *= 4) {
		gva_t end = min(align_up(t->regs.rsp, align), t->top);

		t->attr.guest_stack_align = align;
		tiny_sample(t);
		tiny_assert_stack(t, OK, { t->regs.rsp, end });
	}
}

/* Linux's stacks in the direct map have no guard page, but a known size. */
static void test_direct_map(const void *arg)
{
	struct tiny_vm *t = create(*(const struct tiny_mode *)arg, TINY_STACK_SIZE - 8);

	tiny_sample(t);
	tiny_assert_stack(t, OK, { t->regs.rsp, t->word == sizeof(u64) ? t->top : t->top - SZ_8K });
}

static void test_size(const void *arg)
{
	struct tiny_vm *t = CREATE(5000, .levels = 4);
	gva_t sp = t->regs.rsp;

	t->attr.sample_stack_guest = 5000;
	tiny_sample(t);
	tiny_assert_stack(t, OK, { sp, t->top });

	t->attr.sample_stack_guest = 4992;
	tiny_sample(t);
	tiny_assert_stack(t, LIMIT, { sp, t->top - 8 });

	t->attr.sample_stack_guest = 5000 - PAGE_SIZE;
	tiny_sample(t);
	tiny_assert_stack(t, LIMIT, { sp, t->top - PAGE_SIZE });
}

static void test_end_of_ram(const void *arg)
{
	struct tiny_vm *t = CREATE(0, .levels = 0);
	gva_t end = TINY_RAM + TINY_RAM_SIZE;

	tiny_start_at_leaf(t, end - 100, 0);
	tiny_sample(t);
	tiny_assert_stack(t, UNREADABLE, { end - 100, end });
}

static void test_flags(const void *arg)
{
	const u32 both = PERF_GUEST_NO_KERNEL_STACK | PERF_GUEST_USER_STACK;
	struct tiny_vm *t = create(*(const struct tiny_mode *)arg, 256);

	for (u32 flags = 0; flags <= both; flags++) {
		t->attr.guest_flags = flags;
		tiny_sample(t);
		if (t->mode.user ? flags & PERF_GUEST_USER_STACK :
				   !(flags & PERF_GUEST_NO_KERNEL_STACK))
			tiny_assert_stack(t, OK, { t->regs.rsp, t->top });
		else
			tiny_assert_stack(t, SKIPPED);
	}
}

/* The frame that user mode entered with marks the top, guard page or not. */
static void test_task_stack(const void *arg)
{
	struct tiny_vm *t = CREATE(TINY_STACK_SIZE, .levels = 4);
	gva_t top = t->top - PAGE_SIZE, user_top = add_stack(t, USER_STACK, true);

	/* An interrupt of the kernel, even at the end of a page, marks nothing. */
	tiny_poke_iret(t, top - PAGE_SIZE, 0x111, top - PAGE_SIZE, false);
	tiny_poke_iret(t, top - *(const int *)arg, 0x222, user_top - 200, true);
	tiny_sample(t);
	tiny_assert_stack(t, OK, { t->regs.rsp, top });

	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	tiny_sample(t);
	tiny_assert_stack(t, OK, { t->regs.rsp, top }, { user_top - 200, user_top });
}

/* An exception on an IST stack, in an interrupt, in a system call. */
static void test_links(const void *arg)
{
	struct tiny_vm *t = CREATE(0, .levels = 4);
	gva_t ist = add_stack(t, t->top + SZ_1M, false);
	gva_t irq = add_stack(t, t->top - SZ_1M, false);
	gva_t user = add_stack(t, USER_STACK, true);
	const struct tiny_range all[] = {
		{ ist - 100, ist }, { irq - 200, irq },
		{ t->top - 5000, t->top }, { user - 300, user },
	};

	tiny_poke_iret(t, ist, 0x111, all[1].start, false);
	tiny_poke(t, irq - 8, all[2].start);
	tiny_poke_iret(t, t->top, 0x222, all[3].start, true);
	tiny_start_at_leaf(t, all[0].start, 0);

	tiny_sample(t);
	__tiny_assert_stack(t, PERF_GUEST_STATUS_OK, all, 3);

	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	tiny_sample(t);
	__tiny_assert_stack(t, PERF_GUEST_STATUS_OK, all, 4);

	for (int max = 1; max < 4; max++) {
		t->attr.guest_max_stacks = max;
		tiny_sample(t);
		__tiny_assert_stack(t, PERF_GUEST_STATUS_LIMIT, all, max);
	}

	/* The size is for all segments together, and padding counts. */
	t->attr.sample_stack_guest = 104 + 200 + 64;
	tiny_sample(t);
	tiny_assert_stack(t, LIMIT, all[0], all[1], { all[2].start, all[2].start + 64 });
}

static void test_link_to_nothing(const void *arg)
{
	struct tiny_vm *t = CREATE(256, .levels = 4);

	tiny_poke(t, t->top - 8, t->top + SZ_1M);
	tiny_sample(t);
	tiny_assert_stack(t, OK, { t->regs.rsp, t->top });
}

static void test_link_back(const void *arg)
{
	struct tiny_vm *t = CREATE(256, .levels = 4);
	gva_t sp = t->regs.rsp, other = add_stack(t, t->top + SZ_1M, false);

	tiny_poke(t, t->top - 8, other - 64);
	tiny_poke(t, other - 8, sp + 8);
	t->attr.guest_max_stacks = 2;
	tiny_sample(t);
	tiny_assert_stack(t, OK, { sp, t->top }, { other - 64, other });

	/* Below what has been copied, the copy stops short of that. */
	tiny_poke(t, other - 8, sp - 5000);
	t->attr.guest_max_stacks = 0;
	tiny_sample(t);
	tiny_assert_stack(t, OK, { sp, t->top }, { other - 64, other }, { sp - 5000, sp });
}

/* Only a 64-bit kernel's stacks are known to have links. */
static void test_no_links(const void *arg)
{
	struct tiny_vm *t = create(*(const struct tiny_mode *)arg, 256);
	gva_t other = add_stack(t, t->top + SZ_1M, t->mode.user);

	*(u64 *)tiny_hva(t, t->top - 8) = other - 64;
	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	tiny_sample(t);
	tiny_assert_stack(t, OK, { t->regs.rsp, t->top });
}

int main(int argc, char *argv[])
{
	const struct tiny_mode kernel64 = { .levels = 4 }, user64 = { .levels = 4, .user = true };
	const struct tiny_mode kernel32 = { .levels = 3 };
	const struct tiny_mode large64 = { .levels = 4, .large = 2 };
	const struct tiny_mode large32 = { .levels = 3, .large = 2 };
	const int no_padding = 0, fred_padding = 16;

	perf_guest_begin(argc, argv);

	perf_guest_case(test_guard_page, NULL, "end at a guard page");
	perf_guest_case(test_align, NULL, "end at guest_stack_align");
	perf_guest_case(test_direct_map, &large64, "end in a large page, 64-bit");
	perf_guest_case(test_direct_map, &large32, "end in a large page, 32-bit");
	perf_guest_case(test_size, NULL, "end at sample_stack_guest");
	perf_guest_case(test_end_of_ram, NULL, "end of RAM");
	perf_guest_case(test_task_stack, &no_padding, "end at a frame from user mode");
	perf_guest_case(test_task_stack, &fred_padding, "end at a frame from user mode, FRED");

	perf_guest_case(test_flags, &kernel64, "guest_flags, kernel mode");
	perf_guest_case(test_flags, &user64, "guest_flags, user mode");

	perf_guest_case(test_links, NULL, "links from IST to IRQ to task to user stack");
	perf_guest_case(test_link_to_nothing, NULL, "link to nothing");
	perf_guest_case(test_link_back, NULL, "link to what has been copied");
	perf_guest_case(test_no_links, &user64, "no link from a user stack");
	perf_guest_case(test_no_links, &kernel32, "no link from a 32-bit stack");

	perf_guest_end();
}
