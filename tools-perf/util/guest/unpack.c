// SPDX-License-Identifier: GPL-2.0
/*
 * Get the ELF file out of a vmlinuz or a compressed module.  The input is not
 * trusted, so unlike with the helpers of compress.h, the output is bounded.
 */
#include "unpack.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <linux/kernel.h>
#include <linux/unaligned.h>
#ifdef HAVE_LZMA_SUPPORT
#include <lzma.h>
#endif
#ifdef HAVE_ZLIB_SUPPORT
#include <zlib.h>
#endif
#ifdef HAVE_ZSTD_SUPPORT
#include <zstd.h>
#endif

/* See Documentation/arch/x86/boot.rst. */
#define BOOT_SETUP_SECTS	0x1f1
#define BOOT_HEADER		0x202
#define BOOT_PAYLOAD_OFFSET	0x248
#define BOOT_PAYLOAD_LENGTH	0x24c

/* See drivers/firmware/efi/libstub/zboot-header.S. */
#define ZBOOT_PAYLOAD_OFFSET	0x8
#define ZBOOT_PAYLOAD_LENGTH	0xc

/* See Documentation/arch/arm64/booting.rst. */
#define ARM64_IMAGE_MAGIC	0x38

/*
 * Each of these returns the size of its output, or 0 on error, and ignores what
 * follows the stream: kbuild appends the size there.
 */
typedef size_t (*unpack_fn)(const u8 *in, size_t size, u8 *out, size_t room);

#ifdef HAVE_ZLIB_SUPPORT
static size_t unpack_gzip(const u8 *in, size_t size, u8 *out, size_t room)
{
	z_stream zs = {
		.next_in = (u8 *)in, .avail_in = size, .next_out = out, .avail_out = room,
	};
	int ret;

	if (inflateInit2(&zs, 16 + MAX_WBITS) != Z_OK)
		return 0;
	ret = inflate(&zs, Z_FINISH);
	inflateEnd(&zs);
	return ret == Z_STREAM_END ? zs.total_out : 0;
}
#else
#define unpack_gzip NULL
#endif

#ifdef HAVE_LZMA_SUPPORT
static size_t unpack_xz(const u8 *in, size_t size, u8 *out, size_t room)
{
	lzma_stream ls = {
		.next_in = in, .avail_in = size, .next_out = out, .avail_out = room,
	};
	size_t len = 0;

	if (lzma_auto_decoder(&ls, GUEST_MAX_UNPACKED_SIZE, 0) == LZMA_OK &&
	    lzma_code(&ls, LZMA_FINISH) == LZMA_STREAM_END)
		len = ls.total_out;
	lzma_end(&ls);
	return len;
}
#else
#define unpack_xz NULL
#endif

#ifdef HAVE_ZSTD_SUPPORT
static size_t unpack_zstd(const u8 *in, size_t size, u8 *out, size_t room)
{
	size_t len = ZSTD_findFrameCompressedSize(in, size);

	if (!ZSTD_isError(len))
		len = ZSTD_decompress(out, room, in, len);
	return ZSTD_isError(len) ? 0 : len;
}
#else
#define unpack_zstd NULL
#endif

/* A length of 15 goes on in the bytes that follow, up to one that is not 255. */
static size_t lz4_length(size_t len, const u8 **in, const u8 *end)
{
	bool more = len == 15;

	while (more && *in < end && len <= GUEST_MAX_UNPACKED_SIZE) {
		more = **in == 255;
		len += *(*in)++;
	}
	return len;
}

/* A block alternates between literal bytes and repeats of earlier output. */
static size_t lz4_block(const u8 *in, const u8 *end, u8 *out, size_t room)
{
	size_t pos = 0;

	while (in < end) {
		u8 token = *in++;
		size_t len = lz4_length(token >> 4, &in, end);
		size_t back;

		if (len > (size_t)(end - in) || len > room - pos)
			return 0;
		memcpy(out + pos, in, len);
		in += len;
		pos += len;
		if (end - in < 2)
			break;

		back = get_unaligned_le16(in);
		in += 2;
		len = lz4_length(token & 15, &in, end) + 4;
		if (!back || back > pos || len > room - pos)
			return 0;

		/* The source may overlap; each copy doubles what can be copied. */
		for (const u8 *from = out + pos - back; len; back *= 2) {
			size_t step = min(len, back);

			memcpy(out + pos, from, step);
			pos += step;
			len -= step;
		}
	}
	return in == end ? pos : 0;
}

/* The legacy format that kbuild uses: a magic, then blocks led by their size. */
static size_t unpack_lz4(const u8 *in, size_t size, u8 *out, size_t room)
{
	const u8 *end = in + size;
	size_t pos = 0;

	for (in += 4; end - in > 4; in += size) {
		size_t len;

		size = get_unaligned_le32(in);
		in += 4;
		if (size > (size_t)(end - in))
			return 0;
		len = lz4_block(in, in + size, out + pos, room - pos);
		if (!len)
			return 0;
		pos += len;
	}
	return pos;
}

static const struct format {
	const char	*magic;
	unpack_fn	unpack;
} formats[] = {
	{ "\x1f\x8b",		unpack_gzip },
	{ "\xfd\x37zXZ",	unpack_xz },
	{ "\x28\xb5\x2f\xfd",	unpack_zstd },
	{ "\x02\x21\x4c\x18",	unpack_lz4 },
	{ "BZh",		NULL },
	{ "\x89LZO",		NULL },
	{ "\x5d",		unpack_xz },
};

static const struct format *find_format(const u8 *data, size_t size)
{
	for (size_t i = 0; size >= 8 && i < ARRAY_SIZE(formats); i++) {
		if (!memcmp(data, formats[i].magic, strlen(formats[i].magic)))
			return &formats[i];
	}
	return NULL;
}

bool guest__is_compressed(const u8 *data, size_t size)
{
	return find_format(data, size);
}

bool guest__is_bzimage(const u8 *data, size_t size)
{
	return size >= GUEST_MAGIC_SIZE && !memcmp(data + BOOT_HEADER, "HdrS", 4);
}

bool guest__is_zboot(const u8 *data, size_t size)
{
	return size >= GUEST_MAGIC_SIZE && !memcmp(data, "MZ\0\0zimg", 8);
}

bool guest__is_arm64_image(const u8 *data, size_t size)
{
	return size >= GUEST_MAGIC_SIZE && !memcmp(data + ARM64_IMAGE_MAGIC, "ARM\x64", 4);
}

static const char *unpack_to(int fd, const u8 *data, size_t size)
{
	size_t room = GUEST_MAX_UNPACKED_SIZE;
	const struct format *format;
	u64 start = 0, len = size;
	u8 *out;

	if (guest__is_bzimage(data, size)) {
		start = ((data[BOOT_SETUP_SECTS] ?: 4) + 1) * 512ULL +
			get_unaligned_le32(data + BOOT_PAYLOAD_OFFSET);
		len = get_unaligned_le32(data + BOOT_PAYLOAD_LENGTH);
	} else if (guest__is_zboot(data, size)) {
		start = get_unaligned_le32(data + ZBOOT_PAYLOAD_OFFSET);
		len = get_unaligned_le32(data + ZBOOT_PAYLOAD_LENGTH);
	}

	if (start + len > size)
		return "it is truncated";
	data += start;
	size = len;

	format = find_format(data, size);
	if (!format || !format->unpack)
		return "this perf cannot decompress it; use the kernel's scripts/extract-vmlinux";

	/* Only the pages that get written take memory. */
	if (ftruncate(fd, room))
		return strerror(errno);
	out = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (out == MAP_FAILED)
		return strerror(errno);
	size = format->unpack(data, size, out, room);
	munmap(out, room);

	if (!size)
		return "it is truncated or corrupt, or unpacks to more than the limit of 1 GiB";
	return ftruncate(fd, size) ? strerror(errno) : NULL;
}

const char *guest__unpack(int *fd)
{
	const char *why;
	struct stat st;
	void *data;
	int out;

	if (fstat(*fd, &st))
		return strerror(errno);
	if ((u64)st.st_size > GUEST_MAX_UNPACKED_SIZE)
		return "it is larger than the limit of 1 GiB for a compressed file";

	data = mmap(NULL, st.st_size, PROT_READ, MAP_PRIVATE, *fd, 0);
	if (data == MAP_FAILED)
		return strerror(errno);

	out = memfd_create("perf-guest-image", MFD_CLOEXEC);
	if (out < 0) {
		why = strerror(errno);
	} else {
		why = unpack_to(out, data, st.st_size);
		close(*fd);
		*fd = out;
	}
	munmap(data, st.st_size);
	return why;
}
