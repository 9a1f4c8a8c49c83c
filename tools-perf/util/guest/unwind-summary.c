// SPDX-License-Identifier: GPL-2.0
/*
 * Tell the user how many of a VM's call chains are whole, why the others are
 * not, and what would help.
 */
#include <inttypes.h>
#include <linux/perf_event.h>

#include "util/guest/unwind-summary.h"

static const struct {
	/* The nearest that the kernel has to say. */
	u8		status;
	const char	*reason;
	/* In kernel mode and in user mode. */
	const char	*remedy[2];
} ends[GUEST_END_MAX] = {
	[GUEST_END_NO_IMAGE] = {
		PERF_GUEST_STATUS_BAD_FRAME, "no image of the kernel's code",
		{ "use --guestvmlinux" },
	},
	[GUEST_END_WRONG_IMAGE] = {
		PERF_GUEST_STATUS_BAD_FRAME, "no image is known to match",
		{ "check --guestvmlinux, or use --guest-slide" },
	},
	[GUEST_END_UNKNOWN_CODE] = {
		PERF_GUEST_STATUS_BAD_FRAME, "code without an image",
		{ "for modules, use --guestmodules and --guest-symfs",
		  "use --guest-maps and --guest-symfs, or --guest-exe" },
	},
	[GUEST_END_NO_RULE] = {
		PERF_GUEST_STATUS_BAD_FRAME, "code without unwind tables",
		{ "use an image that has them, or --guest-unwind=auto",
		  "use an image that has them, or --guest-unwind=auto" },
	},
	[GUEST_END_BAD_FRAME] = {
		PERF_GUEST_STATUS_BAD_FRAME, "the stack does not fit the image",
		{ "check --guestvmlinux" },
	},
	[GUEST_END_NO_FP] = {
		PERF_GUEST_STATUS_BAD_FRAME, "no frame pointer",
		{ "record with --guest-call-graph=dwarf, and use an image with unwind tables",
		  "record with --guest-call-graph=auto,user=dwarf" },
	},
	[GUEST_END_SCANNED] = {
		PERF_GUEST_STATUS_BAD_FRAME, "scanned, so frames may be stale or missing",
		{ "unwinding needs a stack copy and an image with unwind tables" },
	},
	[GUEST_END_CONVERTED] = {
		PERF_GUEST_STATUS_BAD_FRAME, "perf inject could unwind no further",
		{ "use the original file", "use the original file" },
	},
	[GUEST_END_SHORT_COPY] = {
		PERF_GUEST_STATUS_LIMIT, "the stack copy is too short",
		{ "raise the size or links= in --guest-call-graph",
		  "raise the size in --guest-call-graph" },
	},
	[GUEST_END_OFF_STACK] = {
		PERF_GUEST_STATUS_UNMAPPED, "the chain leaves the stack copy",
		{ "check align= and links= in --guest-call-graph" },
	},
	[GUEST_END_TOO_DEEP] = {
		PERF_GUEST_STATUS_LIMIT, "too many frames",
		{ "record with --guest-call-graph=dwarf, or raise kernel.perf_event_max_stack",
		  "raise kernel.perf_event_max_stack" },
	},
	[GUEST_END_NOT_RECORDED] = {
		PERF_GUEST_STATUS_SKIPPED, "only the IP was recorded",
		{ "record with --guest-call-graph=auto",
		  "record with --guest-call-graph=auto" },
	},
	[GUEST_END_UNREADABLE] = {
		PERF_GUEST_STATUS_UNREADABLE, "guest memory was not resident",
		{ "keep it from being swapped", "keep it from being swapped" },
	},
	[GUEST_END_UNSUPPORTED] = { PERF_GUEST_STATUS_UNSUPPORTED, "unsupported CPU mode" },
	[GUEST_END_PROTECTED]	= { PERF_GUEST_STATUS_PROTECTED, "the guest is confidential" },
	[GUEST_END_NESTED] = {
		PERF_GUEST_STATUS_NESTED, "a nested guest was running",
		{ "record in its own host", "record in its own host" },
	},
	[GUEST_END_DISABLED] = {
		PERF_GUEST_STATUS_DISABLED, "turned off while recording",
		{ "set kernel.perf_event_guest_callchain=1",
		  "set kernel.perf_event_guest_callchain=1" },
	},
	[GUEST_END_WITHHELD]	= { PERF_GUEST_STATUS_EXCLUDED, "the host gave no guest state" },
};

/* What the kernel's status says of a frame pointer chain. */
enum guest_end guest_end__from_status(unsigned int status)
{
	switch (status) {
	case PERF_GUEST_STATUS_OK:
		return GUEST_END_WHOLE;
	case PERF_GUEST_STATUS_SKIPPED:
		return GUEST_END_NOT_RECORDED;
	case PERF_GUEST_STATUS_LIMIT:
		return GUEST_END_TOO_DEEP;
	case PERF_GUEST_STATUS_UNREADABLE:
		return GUEST_END_UNREADABLE;
	case PERF_GUEST_STATUS_UNMAPPED:
	case PERF_GUEST_STATUS_PRIVILEGE:
	case PERF_GUEST_STATUS_BAD_FRAME:
		return GUEST_END_NO_FP;
	case PERF_GUEST_STATUS_UNSUPPORTED:
	case PERF_GUEST_STATUS_SMM:
		return GUEST_END_UNSUPPORTED;
	case PERF_GUEST_STATUS_PROTECTED:
		return GUEST_END_PROTECTED;
	case PERF_GUEST_STATUS_NESTED:
		return GUEST_END_NESTED;
	case PERF_GUEST_STATUS_DISABLED:
		return GUEST_END_DISABLED;
	default:
		return GUEST_END_WITHHELD;
	}
}

unsigned int guest_end__to_status(enum guest_end end)
{
	return ends[end].status;
}

static u64 guest_tally__total(const struct guest_tally *tally)
{
	u64 total = 0;

	for (int i = 0; i < GUEST_END_MAX; i++)
		total += tally->ends[i];
	return total;
}

static size_t fprintf_mode(const struct guest_tally *tally, bool user, FILE *fp)
{
	u64 total = guest_tally__total(tally), whole = tally->ends[GUEST_END_WHOLE];
	/* Rounded down, for 100.0% to mean all of them. */
	u64 permille = whole * 1000 / total;
	size_t ret;

	ret = fprintf(fp, " %" PRIu64 " of %" PRIu64 " %s call chains are whole (%d.%d%%)",
		      whole, total, user ? "user" : "kernel",
		      (int)permille / 10, (int)permille % 10);
	if (tally->guessed)
		ret += fprintf(fp, ", %" PRIu64 " of them with guessed frames", tally->guessed);

	for (int i = GUEST_END_WHOLE + 1; i < GUEST_END_MAX; i++) {
		if (!tally->ends[i])
			continue;

		ret += fprintf(fp, "; %" PRIu64 ": %s", tally->ends[i], ends[i].reason);
		if (ends[i].remedy[user])
			ret += fprintf(fp, " (%s)", ends[i].remedy[user]);
	}
	return ret + fprintf(fp, ".");
}

size_t guest_tally__fprintf(const struct guest_tally *kernel, const struct guest_tally *user,
			    const char *name, FILE *fp)
{
	bool has_kernel = guest_tally__total(kernel), has_user = guest_tally__total(user);
	size_t ret;

	if (!has_kernel && !has_user)
		return 0;

	ret = fprintf(fp, "VM %s:", name);
	if (has_kernel)
		ret += fprintf_mode(kernel, false, fp);
	if (has_user)
		ret += fprintf_mode(user, true, fp);
	return ret + fprintf(fp, "\n");
}
