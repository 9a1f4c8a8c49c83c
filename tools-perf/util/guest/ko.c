// SPDX-License-Identifier: GPL-2.0
/*
 * Find the file of a guest's module, by its name and the kernel's release,
 * below the directories of --guest-symfs and --guestmount.
 */
#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <linux/err.h>
#include <linux/kernel.h>
#include <linux/string.h>
#include "../debug.h"
#include "../hashmap.h"
#include "../path.h"
#include "image.h"
#include "modules.h"
#include "pool.h"
#include "vm.h"

#define MAX_DEPTH	16
/* Directory entries; a distribution's kernel has some 5,000. */
#define MAX_ENTRIES	1000000L

static size_t name_hash(long key, void *ctx __maybe_unused)
{
	return str_hash((const char *)key);
}

static bool name_equal(long a, long b, void *ctx __maybe_unused)
{
	return !strcmp((const char *)a, (const char *)b);
}

static void index_file(struct hashmap *index, const char *path, const char *file)
{
	const char *ext = strstr(file, ".ko");
	char *name, *copy;

	if (!ext || (ext[3] && ext[3] != '.') || !strcmp(ext, ".ko.cmd"))
		return;

	name = strndup(file, ext - file);
	copy = strdup(path);
	if (name)
		strreplace(name, '-', '_');
	if (!name || !copy || hashmap__append(index, name, copy)) {
		free(name);
		free(copy);
	}
}

/* Links to directories, such as "build" and "source", are not followed. */
static void index_dir(struct hashmap *index, const char *path, int depth, long *budget)
{
	DIR *dir = opendir(path);
	struct dirent *ent;

	if (!dir)
		return;

	while ((ent = readdir(dir)) && --*budget > 0) {
		char sub[PATH_MAX];
		struct stat st;

		if (ent->d_name[0] == '.')
			continue;

		path__join(sub, sizeof(sub), path, ent->d_name);
		if (ent->d_type != DT_DIR &&
		    (ent->d_type != DT_UNKNOWN || lstat(sub, &st) || !S_ISDIR(st.st_mode)))
			index_file(index, sub, ent->d_name);
		else if (depth)
			index_dir(index, sub, depth - 1, budget);
	}
	closedir(dir);
}

static struct hashmap *index_symfs(struct guest_source *symfs)
{
	static const char * const places[] = {
		"lib/modules", "usr/lib/modules", "usr/lib/debug/lib/modules",
	};
	struct hashmap *index = hashmap__new(name_hash, name_equal, NULL);
	long budget = MAX_ENTRIES;
	char path[PATH_MAX];

	if (IS_ERR(index))
		return NULL;

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		path__join(path, sizeof(path), symfs->path, places[i]);
		index_dir(index, path, MAX_DEPTH, &budget);
	}
	if (!hashmap__size(index) && !symfs->is_root)
		index_dir(index, symfs->path, MAX_DEPTH, &budget);

	if (budget <= 0)
		pr_warning("Gave up on %s after %ld files; give --guest-symfs the directory of the modules.\n",
			   symfs->path, MAX_ENTRIES);
	return index;
}

void guest_source__forget_modules(struct guest_source *symfs)
{
	struct hashmap_entry *entry;
	size_t bucket;

	if (!symfs->modules)
		return;

	hashmap__for_each_entry(symfs->modules, entry, bucket) {
		free((char *)entry->pkey);
		free(entry->pvalue);
	}
	hashmap__free(symfs->modules);
}

/* Saves unpacking a module only to find that it is another kernel's. */
static bool of_other_release(const char *path, const char *release)
{
	const char *dir = strstr(path, "lib/modules/");

	if (!dir || !release)
		return false;
	dir += strlen("lib/modules/");
	return *dir >= '0' && *dir <= '9' &&
	       (!strstarts(dir, release) || dir[strlen(release)] != '/');
}

struct guest_image *guest_vm__find_ko(struct guest_vm *vm, const char *name, const char *release)
{
	struct guest_source *symfs, *ko;
	struct guest_image *best = NULL;
	struct hashmap_entry *entry;

	guest_sources__for_each(vm->sources, GUEST_FILE_SYMFS, symfs) {
		if (!symfs->modules)
			symfs->modules = index_symfs(symfs);
		if (!symfs->modules)
			continue;

		hashmap__for_each_key_entry(symfs->modules, entry, (long)name) {
			if (of_other_release(entry->pvalue, release))
				continue;

			ko = guest_pool__load(vm->vms->pool, GUEST_FILE_VMLINUX, entry->pvalue,
					      /*silent=*/false);
			if (!ko || !ko->image->is_module || !ko->image->has_code ||
			    (release && ko->image->release && strcmp(release, ko->image->release)))
				continue;
			if (!best || ko->image->has_debug_info > best->has_debug_info)
				best = ko->image;
		}
	}
	return best;
}
