// SPDX-License-Identifier: GPL-2.0
/*
 * The guest block of a sample, PERF_SAMPLE_GUEST_TYPE: parsing and writing it,
 * and reading the registers and the stack copy in it.
 */
#include <byteswap.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <linux/bitops.h>
#include <linux/kernel.h>
#include <linux/unaligned.h>

#include "util/guest/core/sample.h"
#include "util/memswap.h"
#include "util/perf_regs.h"

/*
 * A swapped block is put right in place, and a record may be parsed more than
 * once.  This marks it in its size word, as no record is that large.
 */
#define PUT_RIGHT	BIT_ULL(63)

struct cursor {
	void *pos;
	size_t left;
	bool swap;
};

/* Step over @size bytes, and return them if they are there and are whole words. */
static void *cursor__take(struct cursor *c, u64 size)
{
	void *p = c->pos;

	if (size > c->left || size % sizeof(u64))
		return NULL;

	c->pos += size;
	c->left -= size;
	return p;
}

/* The record was swapped as an array of u64, which the first two words aren't. */
static void guest_info__swap(struct perf_guest_info *info)
{
	mem_bswap_64(info, offsetof(struct perf_guest_info, vm_id));
	info->size = bswap_16(info->size);
	info->mode = bswap_16(info->mode);
	info->vcpu_id = bswap_32(info->vcpu_id);
	info->exit_kind = bswap_16(info->exit_kind);
	info->exit_code = bswap_16(info->exit_code);
}

static bool parse_info(struct guest_sample *guest, struct cursor *c)
{
	struct perf_guest_info *info = c->pos;

	if (c->left < sizeof(*info))
		return false;

	if (c->swap)
		guest_info__swap(info);

	guest->info = info;
	if (info->size < sizeof(*info) || !cursor__take(c, info->size))
		return false;

	if (c->swap && guest_sample__added(guest))
		mem_bswap_64(info + 1, sizeof(struct guest_task));
	return true;
}

static bool parse_regs(struct guest_sample *guest, struct cursor *c, u64 mask)
{
	const u64 *abi = cursor__take(c, sizeof(*abi));

	if (!abi)
		return false;

	if (*abi == PERF_SAMPLE_REGS_ABI_NONE)
		return true;

	/* Any other would change the layout. */
	if (*abi != PERF_SAMPLE_REGS_ABI_32 && *abi != PERF_SAMPLE_REGS_ABI_64)
		return false;

	guest->regs_abi = *abi;
	guest->regs_mask = mask;
	guest->regs = cursor__take(c, hweight64(mask) * sizeof(u64));
	return guest->regs;
}

static bool parse_stack(struct guest_sample *guest, struct cursor *c)
{
	const u64 *nr = cursor__take(c, sizeof(*nr));
	u64 room = GUEST_SAMPLE_MAX_STACK;

	if (!nr || *nr > GUEST_SAMPLE_MAX_SEGMENTS)
		return false;

	guest->segments = c->pos;
	for (u64 i = 0; i < *nr; i++) {
		struct perf_guest_segment *seg = cursor__take(c, sizeof(*seg));

		if (!seg || seg->valid > room || !cursor__take(c, seg->size))
			return false;
		room -= round_up(seg->valid, sizeof(u64));

		/* Back to the guest's byte order. */
		if (c->swap)
			mem_bswap_64(seg + 1, seg->size);
	}
	guest->segments_end = c->pos;
	guest->nr_segments = *nr;
	return true;
}

/**
 * guest_sample__parse - Check a guest block and point @guest into it
 * @guest: Filled in; left empty for an empty or a bad block.
 * @attr: The event that the sample belongs to.
 * @block: The block's size word.
 * @end: The end of the record.
 * @swapped: The record was byte-swapped as an array of u64.  What is no u64 is
 *           put right in place.
 *
 * Return: the length of the block with its size word, or -EFAULT.
 */
ssize_t guest_sample__parse(struct guest_sample *guest, const struct perf_event_attr *attr,
			    void *block, const void *end, bool swapped)
{
	struct cursor c = { .pos = block, .left = end - block };
	struct guest_sample parsed = {};
	u64 *word, size;

	*guest = parsed;
	if (block > end)
		return -EFAULT;

	word = cursor__take(&c, sizeof(*word));
	if (!word)
		return -EFAULT;

	size = *word & ~PUT_RIGHT;
	if (size > c.left || size % sizeof(u64))
		return -EFAULT;

	c.swap = swapped && size == *word;
	if (c.swap)
		*word |= PUT_RIGHT;

	/* A kernel that gives no roots or entry point.  Its chain stands alone. */
	if (size == offsetof(struct perf_guest_info, root))
		return sizeof(size) + size;

	c.left = size;
	if (size) {
		if (!parse_info(&parsed, &c))
			return -EFAULT;

		if ((attr->sample_type & PERF_SAMPLE_REGS_GUEST) &&
		    !parse_regs(&parsed, &c, attr->sample_regs_guest))
			return -EFAULT;

		if ((attr->sample_type & PERF_SAMPLE_STACK_GUEST) && !parse_stack(&parsed, &c))
			return -EFAULT;
	}

	*guest = parsed;
	return sizeof(size) + size;
}

static size_t regs_size(const struct guest_sample *guest)
{
	return hweight64(guest->regs_mask) * sizeof(u64);
}

static size_t segments_size(const struct guest_sample *guest)
{
	return (uintptr_t)guest->segments_end - (uintptr_t)guest->segments;
}

/* The number of bytes that guest_sample__synthesize() writes. */
size_t guest_sample__size(const struct guest_sample *guest, u64 sample_type)
{
	size_t size = sizeof(u64);

	if (!guest->info)
		return size;

	size += guest->info->size;
	if (sample_type & PERF_SAMPLE_REGS_GUEST)
		size += sizeof(u64) + regs_size(guest);
	if (sample_type & PERF_SAMPLE_STACK_GUEST)
		size += sizeof(u64) + segments_size(guest);
	return size;
}

static void *put_u64(void *pos, u64 value)
{
	return mempcpy(pos, &value, sizeof(value));
}

/*
 * Write a block with the parts that @sample_type names, which may be fewer than
 * were parsed, and return its end.
 */
void *guest_sample__synthesize(const struct guest_sample *guest, u64 sample_type, void *block)
{
	void *pos = put_u64(block, guest_sample__size(guest, sample_type) - sizeof(u64));

	if (!guest->info)
		return pos;

	pos = mempcpy(pos, guest->info, guest->info->size);
	if (sample_type & PERF_SAMPLE_REGS_GUEST) {
		pos = put_u64(pos, guest->regs_abi);
		if (guest->regs)
			pos = mempcpy(pos, guest->regs, regs_size(guest));
	}
	if (sample_type & PERF_SAMPLE_STACK_GUEST) {
		pos = put_u64(pos, guest->nr_segments);
		if (guest->segments)
			pos = mempcpy(pos, guest->segments, segments_size(guest));
	}
	return pos;
}

/* Read register @id, numbered as in asm/perf_regs.h.  Returns 0 or -EINVAL. */
int guest_sample__reg(const struct guest_sample *guest, unsigned int id, u64 *value)
{
	if (id >= 64 || !(guest->regs_mask & BIT_ULL(id)))
		return -EINVAL;

	*value = guest->regs[hweight64(guest->regs_mask & (BIT_ULL(id) - 1))];
	return 0;
}

/*
 * Return the copy of the guest's byte at @addr, or NULL if there is none.
 * @len receives the number of valid bytes from there to the end of the segment.
 */
const void *guest_sample__stack(const struct guest_sample *guest, u64 addr, size_t *len)
{
	const struct perf_guest_segment *seg;

	guest_sample__for_each_segment(guest, seg) {
		u64 offset = addr - seg->address;

		if (offset < seg->valid && !guest_segment__is_packed(seg)) {
			*len = seg->valid - offset;
			return guest_segment__data(seg) + offset;
		}
	}
	return NULL;
}

/* Read a little-endian word of 4 or 8 bytes from the copy.  Returns 0 or -EFAULT. */
int guest_sample__read_word(const struct guest_sample *guest, u64 addr, size_t size, u64 *value)
{
	size_t len;
	const void *p = guest_sample__stack(guest, addr, &len);

	if (!p || len < size)
		return -EFAULT;

	*value = size == sizeof(u64) ? get_unaligned_le64(p) : get_unaligned_le32(p);
	return 0;
}

static const char *guest_status__name(unsigned int status)
{
	static const char * const names[] = {
		[PERF_GUEST_STATUS_OK]		= "ok",
		[PERF_GUEST_STATUS_SKIPPED]	= "skipped",
		[PERF_GUEST_STATUS_LIMIT]	= "limit",
		[PERF_GUEST_STATUS_UNREADABLE]	= "unreadable",
		[PERF_GUEST_STATUS_UNMAPPED]	= "unmapped",
		[PERF_GUEST_STATUS_PRIVILEGE]	= "privilege",
		[PERF_GUEST_STATUS_BAD_FRAME]	= "bad-frame",
		[PERF_GUEST_STATUS_UNSUPPORTED]	= "unsupported",
		[PERF_GUEST_STATUS_PROTECTED]	= "protected",
		[PERF_GUEST_STATUS_NESTED]	= "nested",
		[PERF_GUEST_STATUS_SMM]		= "smm",
		[PERF_GUEST_STATUS_DISABLED]	= "disabled",
		[PERF_GUEST_STATUS_EXCLUDED]	= "excluded",
		[PERF_GUEST_STATUS_NO_STATE]	= "no-state",
		[PERF_GUEST_STATUS_HALTED]	= "halted",
		[PERF_GUEST_STATUS_THROTTLED]	= "throttled",
		[PERF_GUEST_STATUS_POISONED]	= "poisoned",
	};

	return status < ARRAY_SIZE(names) ? names[status] : "unknown";
}

/* For perf report -D.  Prints nothing for an empty block. */
void guest_sample__fprintf(const struct guest_sample *guest, u16 e_machine, FILE *fp)
{
	const struct guest_task *task = guest_sample__added(guest);
	const struct perf_guest_info *info = guest->info;
	const struct perf_guest_segment *seg;
	u64 value;

	if (!info)
		return;

	fprintf(fp, "... guest: vm %" PRIu64 " vcpu %u mode %s,%s%s chain %s stack %s\n",
		(u64)info->vm_id, info->vcpu_id,
		info->mode & PERF_GUEST_MODE_USER ? "user" : "kernel",
		!guest_info__has_state(info) ? "no-state" :
		info->mode & PERF_GUEST_MODE_64BIT ? "64-bit" : "32-bit",
		info->mode & PERF_GUEST_MODE_PAGING ? ",paging" : "",
		guest_status__name(info->chain_status), guest_status__name(info->stack_status));
	fprintf(fp, ".... root %#" PRIx64 " %#" PRIx64 " entry %#" PRIx64 " kind %u",
		(u64)info->root[0], (u64)info->root[1], (u64)info->entry, info->entry_kind);
	fprintf(fp, " pac_mask %#" PRIx64 "\n", (u64)info->pac_mask);

	if (task) {
		fprintf(fp, ".... task %d/%d maps %u\n", le32toh(task->pid), le32toh(task->tid),
			le32toh(task->maps));
	}

	if (guest->regs) {
		fprintf(fp, "... guest regs: mask %#" PRIx64 " ABI %s\n", guest->regs_mask,
			guest->regs_abi & PERF_SAMPLE_REGS_ABI_64 ? "64-bit" : "32-bit");
	}
	for (int id = 0; id < 64; id++) {
		if (!guest_sample__reg(guest, id, &value)) {
			fprintf(fp, ".... %-5s 0x%016" PRIx64 "\n",
				perf_reg_name(id, e_machine, /*e_flags=*/0), value);
		}
	}

	guest_sample__for_each_segment(guest, seg) {
		fprintf(fp, "... guest stack: address %#" PRIx64 " size %" PRIu64,
			(u64)seg->address, (u64)seg->size);
		fprintf(fp, " valid %" PRIu64 "\n", (u64)seg->valid);
	}
}
