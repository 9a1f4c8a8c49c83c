// SPDX-License-Identifier: GPL-2.0
/*
 * The same samples, taken by the VMM.  It has every advantage that a VMM can
 * have: one thread, so that the timer signals the vCPU itself, registers that arrive
 * with the exit, guest RAM in one piece, and a buffer that is already mapped.
 * It keeps no timestamp, checks no permission and follows no stack link.
 */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include "bench.h"

static uint64_t buffer[1 << 20];
static struct kvm_run *kicked;

static const void *translate(const struct vm *vm, uint64_t gva)
{
	uint64_t entry = vm->run->s.regs.sregs.cr3, gpa;
	int shift = 48;

	do {
		shift -= 9;
		gpa = entry & PTE_ADDRESS;
		if (gpa >= RAM_SIZE)
			return NULL;
		entry = ((uint64_t *)(vm->ram + gpa))[(gva >> shift) % 512];
		if (!(entry & 1))
			return NULL;
	} while (shift > 12 && !(entry & 0x80));

	gpa = ((entry & PTE_ADDRESS) >> shift << shift) + gva % (1UL << shift);
	return gpa < RAM_SIZE ? vm->ram + gpa : NULL;
}

static uint64_t *walk(const struct vm *vm, uint64_t *out)
{
	uint64_t fp = vm->run->s.regs.regs.rbp, page = 1;
	const uint64_t *words = NULL;

	*out++ = vm->run->s.regs.regs.rip;
	for (int left = MAX_FRAMES - 1; left && fp && !(fp % 16); left--) {
		if (fp - fp % PAGE != page) {
			page = fp - fp % PAGE;
			words = translate(vm, page);
			if (!words)
				break;
		}
		*out++ = words[fp % PAGE / 8 + 1];
		fp = words[fp % PAGE / 8];
	}
	return out;
}

static uint64_t *copy(const struct vm *vm, uint64_t *out)
{
	const struct kvm_regs *regs = &vm->run->s.regs.regs;
	const void *from;

	out = mempcpy(out, regs, sizeof(*regs));
	for (uint64_t at = regs->rsp; at - regs->rsp < MAX_STACK && (from = translate(vm, at));
	     at += PAGE - at % PAGE)
		out = mempcpy(out, from, PAGE - at % PAGE);
	return out;
}

static void kick(int signal)
{
	kicked->immediate_exit = 1;
}

/* A signal is either handled, or blocked outside KVM_RUN and then collected. */
static uint64_t run_sampled(struct vm *vm, enum want want, struct tally *tally, bool handled)
{
	struct { uint32_t length, set[2]; } none_blocked = { .length = 8 };
	struct itimerspec period = { { 0, PERIOD_NS }, { 0, PERIOD_NS } };
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGALRM };
	uint64_t *out = buffer, *last = buffer, time;
	const struct timespec no_wait = { };
	sigset_t alarm;
	timer_t timer;

	memset(buffer, 0, sizeof(buffer));
	kicked = vm->run;
	signal(SIGALRM, kick);
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	if (!handled) {
		CHECK(sigprocmask(SIG_BLOCK, &alarm, NULL));
		CHECK(ioctl(vm->vcpu, KVM_SET_SIGNAL_MASK, &none_blocked));
	}
	vm->run->kvm_valid_regs = KVM_SYNC_X86_REGS | KVM_SYNC_X86_SREGS;
	CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer));
	CHECK(timer_settime(timer, 0, &period, NULL));

	time = now();
	while (ioctl(vm->vcpu, KVM_RUN, 0)) {
		if (errno != EINTR)
			err(1, "KVM_RUN");
		if (handled)
			vm->run->immediate_exit = 0;
		else
			sigtimedwait(&alarm, NULL, &no_wait);
		last = out < buffer + sizeof(buffer) / 8 - 2 * MAX_STACK ? out : buffer;
		out = want & CHAIN ? walk(vm, last) : copy(vm, last);
		tally->samples++;
	}
	time = now() - time;

	timer_delete(timer);
	CHECK(sigprocmask(SIG_UNBLOCK, &alarm, NULL));
	CHECK(ioctl(vm->vcpu, KVM_SET_SIGNAL_MASK, NULL));
	vm->run->kvm_valid_regs = 0;

	tally->bytes = tally->samples * (out - last) * 8;
	if (want & CHAIN ? out - last != vm->frames + 1 ||
	    memcmp(last + 1, vm->chain, vm->frames * 8) :
			   (out - last) * 8 != sizeof(struct kvm_regs) + vm->stack)
		errx(1, "the VMM's sample is wrong");
	return time;
}

uint64_t run_under_handler(struct vm *vm, enum want want, struct tally *tally)
{
	return run_sampled(vm, want, tally, true);
}

uint64_t run_under_sigwait(struct vm *vm, enum want want, struct tally *tally)
{
	return run_sampled(vm, want, tally, false);
}
