// SPDX-License-Identifier: GPL-2.0-only
/*
 * Lay out stacks as guests do, and check where perf's copy of them ends.
 */
#include "tiny_vm.h"

static void test_guard_page(const void *arg)
{
	static const int depths[] = { 1, 8, 13, TINY_PAGE, TINY_PAGE + 3, TINY_STACK_SIZE };
	struct tiny_vm *t = TINY_STACK(0);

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
	struct tiny_vm *t = TINY_STACK(TINY_STACK_SIZE - 8);

	for (u32 align = 64; align <= SZ_64K; align *= 4) {
		gva_t end = min(align_up(t->sp, align), t->top);

		t->attr.guest_stack_align = align;
		tiny_sample(t);
		tiny_assert_stack(t, OK, { t->sp, end });
	}
}

static void test_size(const void *arg)
{
	struct tiny_vm *t = TINY_STACK(5000);
	gva_t sp = t->sp;

	t->attr.sample_stack_guest = 5000;
	tiny_sample(t);
	tiny_assert_stack(t, OK, { sp, t->top });

	t->attr.sample_stack_guest = 4992;
	tiny_sample(t);
	tiny_assert_stack(t, LIMIT, { sp, t->top - 8 });

	t->attr.sample_stack_guest = 5000 - TINY_PAGE;
	tiny_sample(t);
	tiny_assert_stack(t, LIMIT, { sp, t->top - TINY_PAGE });
}

static void test_end_of_ram(const void *arg)
{
	struct tiny_vm *t = TINY_STACK(0, .no_paging = true);
	gva_t end = TINY_RAM + TINY_RAM_SIZE;

	tiny_start_at_leaf(t, end - 100, 0);
	tiny_sample(t);
	tiny_assert_stack(t, UNREADABLE, { end - 100, end });
}

static void test_flags(const void *arg)
{
	const u32 both = PERF_GUEST_NO_KERNEL_STACK | PERF_GUEST_USER_STACK;
	struct tiny_vm *t = tiny_create_stack(*(const struct tiny_mode *)arg, 256);

	for (u32 flags = 0; flags <= both; flags++) {
		t->attr.guest_flags = flags;
		tiny_sample(t);
		if (t->mode.user ? flags & PERF_GUEST_USER_STACK :
				   !(flags & PERF_GUEST_NO_KERNEL_STACK))
			tiny_assert_stack(t, OK, { t->sp, t->top });
		else
			tiny_assert_stack(t, SKIPPED);
	}
}

/* What user mode entered the kernel with marks the top, guard page or not. */
static void test_system_call(const void *arg)
{
	struct tiny_vm *t = TINY_STACK(TINY_STACK_SIZE);
	gva_t user_top = tiny_add_stack(t, TINY_USER_STACK, true);
	gva_t top = t->top - TINY_PAGE;

	t->fp = tiny_poke_exception(t, top, 0x222, user_top - 200, true);
	tiny_sample(t);
	tiny_assert_stack(t, OK, { t->sp, top });

	t->attr.guest_flags = PERF_GUEST_USER_STACK;
	tiny_sample(t);
	tiny_assert_stack(t, OK, { t->sp, top }, { user_top - 200, user_top });
}

int main(int argc, char *argv[])
{
	const struct tiny_mode kernel = { }, user = { .user = true };

	perf_guest_begin(argc, argv);

	perf_guest_case(test_guard_page, NULL, "end at a guard page");
	perf_guest_case(test_align, NULL, "end at guest_stack_align");
	perf_guest_case(test_size, NULL, "end at sample_stack_guest");
	perf_guest_case(test_end_of_ram, NULL, "end of RAM");
	perf_guest_case(test_system_call, NULL, "end at the registers of user mode");

	perf_guest_case(test_flags, &kernel, "guest_flags, kernel mode");
	perf_guest_case(test_flags, &user, "guest_flags, user mode");

	perf_guest_end();
}
