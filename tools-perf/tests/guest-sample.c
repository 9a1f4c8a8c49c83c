// SPDX-License-Identifier: GPL-2.0
/*
 * The guest block of a sample as the kernel lays it out, as a later kernel or a
 * host of the other byte order might, and damaged.
 */
#include <byteswap.h>
#include <errno.h>
#include <endian.h>
#include <string.h>
#include <linux/bits.h>
#include <linux/kernel.h>

#include "debug.h"
#include "tests.h"
#include "util/guest/core/sample.h"
#include "util/memswap.h"

#define SP	0xffffc90000013f04ULL
/* The second segment ends at the very top of the address space. */
#define TOP	0xfffffffffffffff8ULL

struct block {
	u64 size;
	struct perf_guest_info info;
	/* What a later kernel adds to the info and to the block. */
	u64 more_info;
	u64 abi;
	u64 regs[2];
	u64 nr;
	struct perf_guest_segment seg0;
	u8 data0[16];
	struct perf_guest_segment seg1;
	u8 data1[8];
	u64 more;
};

static const struct perf_event_attr attr = {
	.sample_type		= PERF_SAMPLE_GUEST_TYPE,
	.sample_regs_guest	= BIT_ULL(7) | BIT_ULL(63),
};

static const struct block good = {
	.size	= sizeof(struct block) - sizeof(u64),
	.info	= {
		.size		= sizeof(struct perf_guest_info) + sizeof(u64),
		.mode		= PERF_GUEST_MODE_64BIT | PERF_GUEST_MODE_PAGING,
		.chain_status	= PERF_GUEST_STATUS_SKIPPED,
		.stack_status	= PERF_GUEST_STATUS_LIMIT,
		.entry_kind	= PERF_GUEST_ENTRY_X86_LSTAR,
		.vcpu_id	= 3,
		.vm_id		= 5,
		.root		= { 0x1000, 0x2000 },
		.entry		= 0xffffffff81000080ULL,
		.pac_mask	= 0x7f00,
	},
	.abi	= PERF_SAMPLE_REGS_ABI_64,
	.regs	= { SP, 63 },
	.nr	= 2,
	.seg0	= { .address = SP, .size = 16, .valid = 12 },
	.data0	= { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12 },
	.seg1	= { .address = TOP, .size = 8, .valid = 8 },
	.data1	= { 0x21, 0x22, 0x23, 0x24, 0x25, 0x26, 0x27, 0x28 },
};

static ssize_t parse(struct guest_sample *guest, struct block *b, bool swapped)
{
	return guest_sample__parse(guest, &attr, b, b + 1, swapped);
}

static int check_good(const struct guest_sample *guest)
{
	u64 v;

	TEST_ASSERT_VAL("info", guest->info && !memcmp(guest->info, &good.info, sizeof(good.info)));

	TEST_ASSERT_VAL("first register", !guest_sample__reg(guest, 7, &v) && v == SP);
	TEST_ASSERT_VAL("last register", !guest_sample__reg(guest, 63, &v) && v == 63);
	TEST_ASSERT_VAL("absent register", guest_sample__reg(guest, 8, &v));
	TEST_ASSERT_VAL("no such register", guest_sample__reg(guest, 64 + 7, &v));

	TEST_ASSERT_VAL("word", !guest_sample__read_word(guest, SP + 4, 8, &v) &&
			v == 0x0c0b0a0908070605ULL);
	TEST_ASSERT_VAL("half", !guest_sample__read_word(guest, SP + 8, 4, &v) && v == 0x0c0b0a09);
	TEST_ASSERT_VAL("top", !guest_sample__read_word(guest, TOP, 8, &v) &&
			v == 0x2827262524232221ULL);
	TEST_ASSERT_VAL("below the copy", guest_sample__read_word(guest, SP - 1, 4, &v));
	TEST_ASSERT_VAL("past the valid bytes", guest_sample__read_word(guest, SP + 8, 8, &v));
	TEST_ASSERT_VAL("past the top", guest_sample__read_word(guest, TOP + 4, 8, &v));
	return TEST_OK;
}

static int test__grown(struct test_suite *test __maybe_unused, int subtest __maybe_unused)
{
	struct block b = good;
	struct guest_sample guest;

	TEST_ASSERT_VAL("length", parse(&guest, &b, false) == sizeof(b));
	if (check_good(&guest))
		return TEST_FAIL;

	b.size = offsetof(struct perf_guest_info, root);
	TEST_ASSERT_VAL("short", parse(&guest, &b, false) == 32 && !guest.info);

	b.size = 0;
	TEST_ASSERT_VAL("empty", parse(&guest, &b, false) == sizeof(u64));
	TEST_ASSERT_VAL("left over", !guest.info && !guest.regs_mask && !guest.segments);
	return TEST_OK;
}

static int test__swapped(struct test_suite *test __maybe_unused, int subtest __maybe_unused)
{
	struct block b = good;
	struct guest_sample guest;

	/* As the other host writes it... */
	b.size = bswap_64(b.size);
	b.info.size = bswap_16(b.info.size);
	b.info.mode = bswap_16(b.info.mode);
	b.info.vcpu_id = bswap_32(b.info.vcpu_id);
	mem_bswap_64(&b.info.vm_id,
		     offsetof(struct block, data0) - offsetof(struct block, info.vm_id));
	mem_bswap_64(&b.seg1, sizeof(b.seg1));
	/* ...and as the session passes it on. */
	mem_bswap_64(&b, sizeof(b));

	TEST_ASSERT_VAL("length", parse(&guest, &b, true) == sizeof(b));
	TEST_ASSERT_VAL("parsed twice", parse(&guest, &b, true) == sizeof(b));
	return check_good(&guest);
}

#define TEST_REFUSED(field, value)							\
	do {										\
		b = good;								\
		b.field = (value);							\
		TEST_ASSERT_VAL(#field " = " #value,					\
				parse(&guest, &b, false) == -EFAULT && !guest.info);	\
	} while (0)

static int test__damaged(struct test_suite *test __maybe_unused, int subtest __maybe_unused)
{
	struct guest_sample guest;
	struct block b;

	for (u64 size = 1; size < offsetof(struct block, more) - sizeof(u64); size++) {
		if (size != offsetof(struct perf_guest_info, root))
			TEST_REFUSED(size, size);
	}

	TEST_REFUSED(size, sizeof(b));
	TEST_REFUSED(size, -8);
	TEST_REFUSED(info.size, sizeof(b.info) - 8);
	TEST_REFUSED(info.size, sizeof(b.info) + 4);
	TEST_REFUSED(info.size, 0xfff8);
	TEST_REFUSED(abi, BIT_ULL(32) | PERF_SAMPLE_REGS_ABI_64);
	TEST_REFUSED(nr, 3);
	TEST_REFUSED(nr, BIT_ULL(32) + 2);
	TEST_REFUSED(seg0.size, 12);
	TEST_REFUSED(seg0.size, -24);
	TEST_REFUSED(seg0.valid, GUEST_SAMPLE_MAX_STACK);
	TEST_REFUSED(seg1.size, 24);
	return TEST_OK;
}

static int test__stripped(struct test_suite *test __maybe_unused, int subtest __maybe_unused)
{
	const struct perf_event_attr chain = { .sample_type = PERF_SAMPLE_CALLCHAIN_GUEST };
	ssize_t size = offsetof(struct block, abi);
	struct block b = good, out = {};
	struct guest_sample guest;

	TEST_ASSERT_VAL("parse", parse(&guest, &b, false) > 0);
	TEST_ASSERT_VAL("size", (ssize_t)guest_sample__size(&guest, chain.sample_type) == size);
	TEST_ASSERT_VAL("end", guest_sample__synthesize(&guest, chain.sample_type, &out) ==
			       &out.abi);

	TEST_ASSERT_VAL("reparse",
			guest_sample__parse(&guest, &chain, &out, &out.abi, false) == size);
	TEST_ASSERT_VAL("VM", guest_sample__vm_id(&guest) == good.info.vm_id);
	TEST_ASSERT_VAL("guest memory", !guest.regs && !guest.nr_segments);
	return TEST_OK;
}

#define CODE	0xffffffff81234567ULL

static int test__packed(struct test_suite *test __maybe_unused, int subtest __maybe_unused)
{
	static struct {
		struct perf_guest_segment seg0;
		u64 sparse[5000];
		struct perf_guest_segment seg1;
		u64 dense[8];
	} raw, copy;
	static struct guest_stack_buffer buffer;
	struct guest_sample guest = { .segments = &copy.seg0 };
	size_t saved;
	u64 word;

	raw.seg0 = (struct perf_guest_segment){ SP, sizeof(raw.sparse), sizeof(raw.sparse) - 4 };
	raw.seg1 = (struct perf_guest_segment){ TOP, sizeof(raw.dense), sizeof(raw.dense) };
	raw.sparse[0] = htole64(CODE - 0x1000);
	raw.sparse[64] = htole64(SP + 0x100);
	raw.sparse[129] = htole64(0x123456789abcULL);
	raw.sparse[4999] = htole64(0x10);
	memset(raw.dense, 0x55, sizeof(raw.dense));

	copy = raw;
	saved = guest_segments__pack(&copy.seg0, 2, CODE);
	TEST_ASSERT_VAL("size", sizeof(raw.sparse) - saved <= 48);

	guest.segments_end = (void *)(&copy + 1) - saved;
	TEST_ASSERT_VAL("read as it is", guest_sample__read_word(&guest, SP, 8, &word));
	guest_sample__unpack(&guest, &buffer);
	TEST_ASSERT_VAL("end", (void *)guest.segments_end == (void *)&buffer + sizeof(raw));
	TEST_ASSERT_VAL("contents", !memcmp(guest.segments, &raw, sizeof(raw)));

	/* Its last word is now past its end. */
	copy.seg0.valid -= 8;
	guest.segments = &copy.seg0;
	guest.segments_end = (void *)(&copy + 1) - saved;
	guest_sample__unpack(&guest, &buffer);
	TEST_ASSERT_VAL("corrupt", guest_sample__read_word(&guest, SP, 8, &word));
	TEST_ASSERT_VAL("the next", !guest_sample__read_word(&guest, TOP, 8, &word));
	return TEST_OK;
}

static struct test_case tests__guest_sample[] = {
	TEST_CASE("A guest block that has grown", grown),
	TEST_CASE("A guest block of the other byte order", swapped),
	TEST_CASE("A damaged guest block", damaged),
	TEST_CASE("A guest block without its registers and stack", stripped),
	TEST_CASE("A guest's stack copy that is packed", packed),
	{ .name = NULL, }
};

struct test_suite suite__guest_sample = {
	.desc = "Parse the guest block of a sample",
	.test_cases = tests__guest_sample,
};
