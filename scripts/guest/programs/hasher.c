// SPDX-License-Identifier: GPL-2.0
/*
 * A second guest application.  With address randomization off, its code has
 * the addresses of sorter's.
 */
#define noipa	__attribute__((noipa))

static unsigned char text[4096];

static noipa unsigned int hash_byte(unsigned int hash, unsigned char byte)
{
	hash ^= byte;
	for (int bit = 0; bit < 8; bit++)
		hash = hash >> 1 ^ (hash & 1 ? 0xedb88320 : 0);
	return hash;
}

static noipa unsigned int hash_text(unsigned int hash)
{
	for (unsigned int i = 0; i < sizeof(text); i++)
		hash = hash_byte(hash, text[i]);
	return hash;
}

int main(void)
{
	for (unsigned int hash = 1;; hash = hash_text(hash))
		text[hash % sizeof(text)]++;
}
