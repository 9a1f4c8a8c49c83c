// SPDX-License-Identifier: GPL-2.0-only
/*
 * Reading guest physical memory from any context, NMI included, for perf.
 *
 * An NMI can take neither kvm->srcu, which keeps memslots alive, nor a lasting
 * reference to a page: if that turned out to be the last one, the NMI would have
 * to free the page.  So a reader pins nothing.  It counts itself in
 * kvm->perf_readers, and whoever is about to free a memslot or unmap a page waits
 * for the count to drain.  The wait is short: readers run with interrupts off,
 * never wait themselves, and do a bounded amount of work.
 */
#include <linux/kvm_host.h>
#include <linux/mm.h>
#include <uapi/linux/perf_event.h>

/* Time in NMI lowers the sample rate of the whole host.  Bound it. */
#define KVM_PERF_MAX_LOOKUPS	48

/* In kvm->perf_readers, readers count below this bit and waiters from it up. */
#define KVM_PERF_WAITER		BIT(20)

/*
 * Call once new readers would stay clear of what is going away, i.e. after
 * publishing new memslots or a range that is being invalidated.
 */
void kvm_perf_wait_for_readers(struct kvm *kvm)
{
	/* Pairs with kvm_perf_read_begin(): we see it, or it sees our update. */
	smp_mb();
	if (likely(!atomic_read_acquire(&kvm->perf_readers)))
		return;

	/* Turn new readers away, or a large VM could keep us here for good. */
	guard(preempt)();
	atomic_add(KVM_PERF_WAITER, &kvm->perf_readers);
	atomic_cond_read_acquire(&kvm->perf_readers, !(VAL % KVM_PERF_WAITER));
	atomic_sub(KVM_PERF_WAITER, &kvm->perf_readers);
}

/* The caller is a task that runs a vCPU of @kvm, or has interrupted one. */
void kvm_perf_read_begin(struct kvm_perf_reader *r, struct kvm *kvm)
{
	r->kvm = kvm;
	r->lookups_left = KVM_PERF_MAX_LOOKUPS;
	for (int i = 0; i < ARRAY_SIZE(r->cache); i++)
		r->cache[i].gpa = INVALID_GPA;

	local_irq_save(r->irq_flags);

	/* Fully ordered, pairs with kvm_perf_wait_for_readers(). */
	if (likely(atomic_fetch_inc(&kvm->perf_readers) < KVM_PERF_WAITER)) {
		r->slots = rcu_dereference_raw(kvm->memslots[0]);
	} else {
		atomic_dec(&kvm->perf_readers);
		r->slots = NULL;
	}
}

void kvm_perf_read_end(struct kvm_perf_reader *r)
{
	if (r->slots)
		atomic_dec_return_release(&r->kvm->perf_readers);

	local_irq_restore(r->irq_flags);
}

/*
 * An invalidation that began after this reader is waiting for it, so only those
 * that began before matter.  Their range is visible, and can only grow until the
 * last of them has ended.
 */
static bool kvm_perf_invalidating(struct kvm *kvm, gfn_t gfn)
{
	bool ret = READ_ONCE(kvm->mmu_invalidate_in_progress) &&
		   gfn >= READ_ONCE(kvm->mmu_invalidate_range_start) &&
		   gfn < READ_ONCE(kvm->mmu_invalidate_range_end);

	/* If one has ended, see its page tables.  Pairs with kvm_mmu_invalidate_end(). */
	smp_rmb();
	return ret;
}

static const void *kvm_perf_lookup(struct kvm_perf_reader *r, gpa_t gpa)
{
	gfn_t gfn = gpa_to_gfn(gpa);
	struct kvm_memory_slot *slot;
	struct page *page;

	if (!r->slots)
		return NULL;

	/* Not __gfn_to_memslot(), which writes to a cache that vCPUs share. */
	slot = search_memslots(r->slots, gfn, false);
	if (!kvm_is_visible_memslot(slot) || kvm_memslot_is_gmem_only(slot))
		return NULL;

	if (kvm_perf_invalidating(r->kvm, gfn))
		return NULL;

	/*
	 * Unlike a no-fault copy, this refuses device memory, where even a read
	 * can do harm.
	 */
	if (get_user_pages_fast_only(__gfn_to_hva_memslot(slot, gfn), 1, 0, &page) != 1)
		return NULL;

	/* Not the last reference: the mapping's stays until kvm_perf_read_end(). */
	put_page(page);

	return page_address(page) + offset_in_page(gpa);
}

/*
 * Return a pointer to the guest's byte at @gpa, good up to the end of its page
 * and until kvm_perf_read_end(), or NULL with the reason in @r->status.
 *
 * @level is that of the guest page table at @gpa, counting up from 1, or 0 for
 * data.  Walks of nearby addresses thus share the lookups of their tables.
 */
const void *kvm_perf_map_gpa(struct kvm_perf_reader *r, gpa_t gpa, unsigned int level)
{
	gpa_t start = gpa & KVM_PERF_PAGE_MASK;

	if (r->cache[level].gpa != start) {
		const void *kaddr;

		r->status = PERF_GUEST_STATUS_LIMIT;
		if (!r->lookups_left)
			return NULL;
		r->lookups_left--;

		r->status = PERF_GUEST_STATUS_UNREADABLE;
		kaddr = kvm_perf_lookup(r, start);
		if (!kaddr)
			return NULL;

		r->cache[level].gpa = start;
		r->cache[level].kaddr = kaddr;
	}

	return r->cache[level].kaddr + (gpa - start);
}
