// SPDX-License-Identifier: GPL-2.0
/*
 * A guest application whose hot code is called back from libc, and that makes
 * system calls and takes page faults from known places.
 */
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define noipa	__attribute__((noipa))
#define KEYS	4096
#define PAGE	4096
#define FRESH	(32 * PAGE)

static unsigned int keys[KEYS];

static noipa int compare_keys(const void *a, const void *b)
{
	unsigned int x = *(const unsigned int *)a, y = *(const unsigned int *)b;

	return (x > y) - (x < y);
}

static noipa void sort_keys(void)
{
	qsort(keys, KEYS, sizeof(keys[0]), compare_keys);
}

static noipa void read_keys(int fd)
{
	if (read(fd, keys, sizeof(keys)) < 0)
		err(1, "read");
}

static noipa void touch_pages(void)
{
	char *fresh = mmap(NULL, FRESH, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (fresh == MAP_FAILED)
		err(1, "mmap");
	for (int i = 0; i < FRESH; i += PAGE)
		fresh[i] = 1;
	munmap(fresh, FRESH);
}

int main(void)
{
	int fd = open("/dev/urandom", O_RDONLY);

	for (;;) {
		read_keys(fd);
		sort_keys();
		touch_pages();
	}
}
