/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_UNPACK_H
#define __PERF_GUEST_UNPACK_H

#include <stdbool.h>
#include <stddef.h>
#include <linux/types.h>

#ifndef GUEST_MAX_UNPACKED_SIZE
#define GUEST_MAX_UNPACKED_SIZE	(1024UL << 20)
#endif

/* How much of a file it takes to tell its format. */
#define GUEST_MAGIC_SIZE	0x250

bool guest__is_bzimage(const u8 *data, size_t size);
bool guest__is_zboot(const u8 *data, size_t size);
bool guest__is_arm64_image(const u8 *data, size_t size);
bool guest__is_compressed(const u8 *data, size_t size);

/*
 * Replace *@fd, a vmlinuz or a compressed file, with an anonymous file of its
 * contents.  Returns NULL, or what is wrong.
 */
const char *guest__unpack(int *fd);

#endif /* __PERF_GUEST_UNPACK_H */
