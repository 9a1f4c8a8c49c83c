/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_TEXT_H
#define __PERF_GUEST_TEXT_H

#include <stdbool.h>

struct guest_symtab;

#define GUEST_MAX_TEXT_SIZE	(1U << 28)
#define GUEST_MAX_MODULES	(1U << 14)

/*
 * Read a kallsyms or System.map or, with @modules, a /proc/modules, in which
 * each module becomes a symbol.  Returns NULL, or what is wrong with the file
 * and what to do about it.
 */
const char *guest_text__read(const char *path, bool modules, struct guest_symtab *tab);

#endif /* __PERF_GUEST_TEXT_H */
