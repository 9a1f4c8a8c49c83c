// SPDX-License-Identifier: GPL-2.0
/*
 * Print, word for word, the distinct records of events that ask for no guest data.
 * Each samples only fields that are the same in every run, so that two kernels must
 * give the same output.  Built against the distribution's headers, without PIE.
 *
 * With an argument, just keep a guest busy for a second.
 */
#include <asm/perf_regs.h>
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE		4096
#define RING_SIZE	(256 * PAGE)
#define FRESH_PAGE	((char *)0x10000000)

/* How many samples of the guest an event must have had the chance to take. */
#define ENOUGH		50

#define FIELDS	(PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN |	\
		 PERF_SAMPLE_WEIGHT | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION |	\
		 PERF_SAMPLE_DATA_PAGE_SIZE)

#define CHECK(call) ({				\
	long result_ = (long)(call);		\
	if (result_ == -1)			\
		err(1, "%s", #call);		\
	result_;				\
})

struct event {
	int fd;
	struct perf_event_mmap_page *ring;
};

static const struct perf_event_attr clock_attr = {
	.type = PERF_TYPE_SOFTWARE,
	.config = PERF_COUNT_SW_CPU_CLOCK,
	.sample_period = 1000000,
	.sample_type = FIELDS | PERF_SAMPLE_IP | PERF_SAMPLE_RAW,
};

static int vcpu;

static void on_alarm(int sig)
{
}

/* The guest writes to a port, and then spins on a frame that points to itself. */
static void create_guest(void)
{
	static const uint8_t ram[PAGE] __attribute__((aligned(PAGE))) = {
		0xe6, 0x21, 0xeb, 0xfe, [0x100] = 0x00, 0x01, 0x00, 0x00, 0x02,
	};
	struct kvm_userspace_memory_region slot = {
		.flags = KVM_MEM_READONLY, .memory_size = PAGE, .userspace_addr = (uint64_t)ram,
	};
	int vm = CHECK(ioctl(CHECK(open("/dev/kvm", O_RDWR)), KVM_CREATE_VM, 0));

	CHECK(ioctl(vm, KVM_CREATE_IRQCHIP, 0));
	CHECK(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &slot));
	vcpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
	signal(SIGALRM, on_alarm);
}

static void start_guest(int cpl, uint64_t ip)
{
	struct kvm_regs regs = { .rip = ip, .rsp = 0x100, .rbp = 0x100, .rflags = 0x3202 };
	struct kvm_segment flat = {
		.limit = -1, .selector = 8 | cpl, .dpl = cpl,
		.type = 3, .present = 1, .s = 1, .db = 1, .g = 1,
	};
	struct kvm_sregs sregs;

	CHECK(ioctl(vcpu, KVM_GET_SREGS, &sregs));
	sregs.cr0 |= 1;
	sregs.ss = flat;
	sregs.cs = flat;
	sregs.cs.type = 11;
	CHECK(ioctl(vcpu, KVM_SET_SREGS, &sregs));
	CHECK(ioctl(vcpu, KVM_SET_REGS, &regs));
}

static void run_guest(void)
{
	ualarm(20000, 20000);
	if (!ioctl(vcpu, KVM_RUN, 0))
		errx(1, "the guest stopped");
	ualarm(0, 0);
}

static struct event open_event(struct perf_event_attr attr)
{
	struct event event;

	attr.size = sizeof(attr);
	event.fd = CHECK(syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0));
	event.ring = (void *)CHECK(mmap(NULL, PAGE + RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
					event.fd, 0));
	return event;
}

static void close_event(struct event event)
{
	munmap(event.ring, PAGE + RING_SIZE);
	close(event.fd);
}

/* The next sample in @cpumode.  Nothing is consumed, so the ring never wraps. */
static const struct perf_event_header *next_sample(struct event event, int cpumode,
						   const struct perf_event_header *last)
{
	const char *data = (char *)event.ring + PAGE;
	const char *end = data + __atomic_load_n(&event.ring->data_head, __ATOMIC_ACQUIRE);

	for (const char *p = last ? (char *)last + last->size : data; p < end; p += last->size) {
		last = (void *)p;
		if (last->type == PERF_RECORD_SAMPLE &&
		    (last->misc & PERF_RECORD_MISC_CPUMODE_MASK) == cpumode)
			return last;
	}
	return NULL;
}

static int count_samples(struct event event, int cpumode)
{
	const struct perf_event_header *h = NULL;
	int count = 0;

	while ((h = next_sample(event, cpumode, h)))
		count++;
	return count;
}

static void print_samples(const char *name, struct event event, int cpumode)
{
	const struct perf_event_header *h = NULL, *last = NULL;

	CHECK(ioctl(event.fd, PERF_EVENT_IOC_DISABLE, 0));
	for (; (h = next_sample(event, cpumode, h)); last = h) {
		if (last && !memcmp(h, last, h->size))
			continue;

		printf("%s, cpumode %d:", name, cpumode);
		for (size_t i = 0; i < h->size / sizeof(uint64_t); i++)
			printf(" %lx", ((uint64_t *)h)[i]);
		printf("\n");
	}
	if (!last)
		printf("%s, cpumode %d: none\n", name, cpumode);
	close_event(event);
}

static void sample_guest(const char *name, struct perf_event_attr attr)
{
	for (int cpl = 0; cpl <= 3; cpl += 3) {
		int cpumode = cpl ? PERF_RECORD_MISC_GUEST_USER : PERF_RECORD_MISC_GUEST_KERNEL;
		struct event witness = open_event(clock_attr), event = open_event(attr);

		start_guest(cpl, 2);
		while (count_samples(witness, cpumode) < ENOUGH)
			run_guest();

		print_samples(name, event, cpumode);
		close_event(witness);
	}
}

static struct perf_event_attr tracepoint(const char *name)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_TRACEPOINT,
		.sample_period = 1,
		.sample_type = FIELDS,
	};
	char path[128];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/kernel/tracing/events/%s/id", name);
	file = fopen(path, "r");
	if (!file || fscanf(file, "%llu", &attr.config) != 1)
		err(1, "%s", path);
	fclose(file);
	return attr;
}

/* The host's own frames differ from build to build, but no guest's may follow. */
static void sample_exit(const char *name)
{
	struct perf_event_attr attr = tracepoint(name);
	struct event event;

	attr.exclude_callchain_kernel = 1;
	attr.exclude_callchain_user = 1;
	event = open_event(attr);

	start_guest(0, 0);
	while (!count_samples(event, PERF_RECORD_MISC_KERNEL))
		run_guest();
	print_samples(name, event, PERF_RECORD_MISC_KERNEL);
}

static void sample_page_fault(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_PAGE_FAULTS,
		.sample_period = 1,
		.sample_type = FIELDS | PERF_SAMPLE_IP | PERF_SAMPLE_REGS_USER |
			       PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_CODE_PAGE_SIZE,
		.sample_regs_user = 1 << PERF_REG_X86_IP,
		.sample_regs_intr = 1 << PERF_REG_X86_CS,
		.sample_max_stack = 2,
		.disabled = 1,
	};
	struct event event = open_event(attr);

	CHECK(mmap(FRESH_PAGE, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	CHECK(ioctl(event.fd, PERF_EVENT_IOC_ENABLE, 0));
	*FRESH_PAGE = 1;
	print_samples("page-faults", event, PERF_RECORD_MISC_USER);
}

#define SAMPLE_GUEST_WITH(field, value) do {			\
	struct perf_event_attr attr = clock_attr;		\
								\
	attr.field = value;					\
	sample_guest(#field " " #value, attr);			\
} while (0)

int main(int argc, char **argv)
{
	create_guest();

	if (argc > 1) {
		start_guest(0, 2);
		for (int i = 0; i < 50; i++)
			run_guest();
		return 0;
	}

	SAMPLE_GUEST_WITH(config, PERF_COUNT_SW_CPU_CLOCK);
	SAMPLE_GUEST_WITH(config, PERF_COUNT_SW_TASK_CLOCK);
	SAMPLE_GUEST_WITH(exclude_user, 1);
	SAMPLE_GUEST_WITH(exclude_kernel, 1);
	SAMPLE_GUEST_WITH(exclude_host, 1);
	SAMPLE_GUEST_WITH(exclude_guest, 1);
	SAMPLE_GUEST_WITH(exclude_callchain_kernel, 1);
	sample_guest("local_timer_entry", tracepoint("irq_vectors/local_timer_entry"));

	sample_exit("kvm/kvm_exit");
	sample_exit("kvm/kvm_pio");

	/* So that there is no fault but the one that is meant. */
	CHECK(mlockall(MCL_CURRENT));
	sample_page_fault();
	return 0;
}
