// SPDX-License-Identifier: GPL-2.0
/*
 * The symbols of a stripped Linux image, from the tables that it keeps for
 * /proc/kallsyms.  Nothing points to these, so they are found by their shape.
 *
 * scripts/kallsyms.c writes, each aligned to 4 or 8 bytes:
 *
 *	offsets[n], relative_base	up to 6.3
 *	n
 *	names[n]			a length, then as many token numbers
 *	markers[]			where every 256th name begins
 *	seqs_of_names[n]		in some versions up to 6.3
 *	token_table			256 strings
 *	token_index[256]		where each of those begins
 *	offsets[n]			since 6.4
 */
#include <elf.h>
#include <errno.h>
#include <string.h>
#include <linux/kernel.h>
#include <linux/unaligned.h>
#include "image.h"
#include "loader.h"

#define NR_TOKENS	256
/* Bytes to look at in vain before giving up; a real kernel takes a few million. */
#define MAX_STEPS	64000000

/* Positions count from the start of the section. */
struct tables {
	const struct guest_section	*sec;
	size_t				tokens, index;
	size_t				count, names;
	u32				nr;
	long				steps;
};

static u32 u32_at(const struct tables *t, size_t pos)
{
	return get_unaligned_le32(t->sec->data + pos);
}

static size_t token_at(const struct tables *t, unsigned int token)
{
	return get_unaligned_le16(t->sec->data + t->index + 2 * token);
}

/* Is there an index at t->index that puts the token "0" at @zero? */
static bool check_index(struct tables *t, size_t zero)
{
	size_t pos;

	if (t->index + 2 * NR_TOKENS > t->sec->size || token_at(t, '0') > zero)
		return false;

	t->tokens = zero - token_at(t, '0');
	pos = t->tokens;
	for (int i = 0; i < NR_TOKENS; i++) {
		size_t len = strnlen((const char *)t->sec->data + pos, t->index - pos);

		t->steps += len + 1;
		if (token_at(t, i) != pos - t->tokens || pos + len == t->index)
			return false;
		pos += len + 1;
	}
	return true;
}

/* A character that occurs in a name is its own token, and all digits do. */
static bool find_tokens(struct tables *t)
{
	static const char digits[] = {
		'0', 0, '1', 0, '2', 0, '3', 0, '4', 0, '5', 0, '6', 0, '7', 0, '8', 0, '9', 0,
	};
	const u8 *data = t->sec->data, *end = data + t->sec->size;

	for (const u8 *zero = data;
	     t->steps < MAX_STEPS && (zero = memmem(zero, end - zero, digits, sizeof(digits)));
	     zero++) {
		const u8 *pos = zero;

		for (int i = '0'; i < NR_TOKENS && pos < end; pos++)
			i += !*pos;
		t->steps += pos - zero;

		for (size_t align = 4; align <= 8; align *= 2) {
			t->index = round_up((size_t)(pos - data), align);
			if (check_index(t, zero - data))
				return true;
		}
	}
	return false;
}

/* Step over the length of the name at *@pos and return it; 0 if it is bad. */
static size_t name_length(const struct tables *t, size_t *pos)
{
	const u8 *data = t->sec->data;
	size_t len;

	if (*pos + 2 > t->tokens)
		return 0;

	len = data[(*pos)++];
	if (len & 0x80)
		len = (len & 0x7f) | data[(*pos)++] << 7;
	return len <= t->tokens - *pos ? len : 0;
}

/* Are there t->nr names at t->names, followed by their markers? */
static bool check_names(struct tables *t)
{
	size_t pos = t->names, marker = 0;

	for (u32 i = 0; i < t->nr; i++, t->steps++) {
		size_t len;

		if (i == 256)
			marker = pos - t->names;
		len = name_length(t, &pos);
		if (!len)
			return false;
		pos += len;
	}

	/* The second marker, after padding or a first one that is 8 bytes wide. */
	pos = round_up(pos, 4);
	for (int i = 0; i < 3 && pos + 8 <= t->tokens && !u32_at(t, pos); i++) {
		pos += 4;
		if (u32_at(t, pos) == marker)
			return true;
	}
	return false;
}

static bool find_names(struct tables *t)
{
	for (t->count = round_down(t->tokens, 4); t->count && t->steps++ < MAX_STEPS;) {
		t->count -= 4;
		t->nr = u32_at(t, t->count);
		if (t->nr <= 256 || t->nr > GUEST_MAX_SYMBOLS || t->nr > (t->tokens - t->count) / 2)
			continue;

		t->names = t->count + (u32_at(t, t->count + 4) ? 4 : 8);
		if (check_names(t))
			return true;
	}
	return false;
}

static int read_names(const struct tables *t, struct guest_symtab *tab)
{
	const char *tokens = (const char *)t->sec->data + t->tokens;
	size_t pos = t->names;
	int err = 0;

	for (u32 i = 0; i < t->nr && !err; i++) {
		size_t len = name_length(t, &pos), n = 0;
		char name[GUEST_MAX_NAME_LEN + 1];

		for (; len; len--, pos++) {
			const char *c = tokens + token_at(t, t->sec->data[pos]);

			while (*c && n < GUEST_MAX_NAME_LEN)
				name[n++] = *c++;
		}
		name[n] = '\0';

		/* The first character is the type. */
		err = guest_symtab__add_nm(tab, 0, name[0], name + !!n, NULL);
	}
	return err;
}

enum encoding {
	/* From the entry itself. */
	SELF_RELATIVE,
	/* From relative_base. */
	BASE_RELATIVE,
	/* Downward from relative_base - 1; what is positive is a per-CPU variable. */
	BASE_NEGATIVE,
	NR_ENCODINGS,
};

/*
 * Take the table at @pos for the offsets, if they come out in order and put
 * _stext and _etext where the text is.  That also stands in for relative_base,
 * which a position-independent kernel leaves to a relocation.
 */
static bool read_offsets(const struct tables *t, size_t pos, enum encoding encoding,
			 struct guest_image *image)
{
	const struct guest_section *text = guest_image__section(image, ".text");
	const struct guest_symbol *stext = guest_symtab__find(&image->symtab, "_stext");
	const struct guest_symbol *etext = guest_symtab__find(&image->symtab, "_etext");
	struct guest_symbol *sym;
	u64 prev = 0, base;

	if (!text || !stext || !etext || pos > t->sec->size || t->nr > (t->sec->size - pos) / 4)
		return false;

	guest_symtab__for_each(&image->symtab, sym) {
		s32 offset = u32_at(t, pos);

		if (encoding == SELF_RELATIVE)
			sym->addr = t->sec->addr + pos + offset;
		else if (encoding == BASE_RELATIVE)
			sym->addr = (u32)offset;
		else
			sym->addr = offset < 0 ? ~offset : 0;

		if (sym->addr < prev)
			return false;
		prev = sym->addr;
		pos += 4;
	}

	base = text->addr - stext->addr;
	if ((encoding == SELF_RELATIVE && base) || etext->addr - stext->addr < text->size / 8 ||
	    etext->addr - stext->addr > round_up(text->size, 2 << 20))
		return false;

	guest_symtab__for_each(&image->symtab, sym) {
		if (encoding != BASE_NEGATIVE || sym->addr || sym->type == STT_FUNC)
			sym->addr += base;
	}
	return true;
}

static bool find_offsets(const struct tables *t, struct guest_image *image)
{
	size_t word = image->is_64bit ? 8 : 4;
	size_t after = t->index + 2 * NR_TOKENS;
	size_t before = t->count - word - round_up(4 * (size_t)t->nr, word);

	for (int encoding = 0; encoding < NR_ENCODINGS; encoding++) {
		if (read_offsets(t, after, encoding, image) ||
		    read_offsets(t, before, encoding, image))
			return true;
	}
	return false;
}

int guest_image__read_kallsyms(struct guest_image *image)
{
	struct tables t = { .sec = guest_image__section(image, ".rodata") };
	int err;

	if (!t.sec || !find_tokens(&t) || !find_names(&t))
		return -ENOENT;

	err = read_names(&t, &image->symtab);
	if (!err && !find_offsets(&t, image))
		err = -ENOENT;
	if (err)
		guest_symtab__exit(&image->symtab);
	return err;
}
