// SPDX-License-Identifier: GPL-2.0
/*
 * Guests' files in the build-id cache.  A recording has no build-ids for them,
 * and some have none, so each VM gets a directory of its own.
 */
#include "cache.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <linux/err.h>
#include <linux/kernel.h>
#include <linux/string.h>
#include "../build-id.h"
#include "../copyfile.h"
#include "../data.h"
#include "../debug.h"
#include "../event.h"
#include "../header.h"
#include "../path.h"
#include "../session.h"
#include "../tool.h"
#include "../util.h"
#include "pool.h"
#include "vm.h"

#define CACHE_DIR "[guest]"

static void relative_dir(const struct guest_vm *vm, char *path, size_t size)
{
	size_t len = strlen(CACHE_DIR "/");

	scnprintf(path, size, CACHE_DIR "/%d-%" PRIu64 "-%s", vm->pid, vm->id, vm->name);
	strreplace(path + len, '/', '_');
	strreplace(path + len, '\\', '_');
}

void guest_vm__cache_dir(const struct guest_vm *vm, char *path, size_t size)
{
	char dir[NAME_MAX];

	relative_dir(vm, dir, sizeof(dir));
	path__join(path, size, buildid_dir, dir);
}

/* The VMs that use a file share one copy of it, by hard links. */
static int save_source(const char *vm_dir, unsigned int index, struct guest_source *source)
{
	const char *name = perf_basename(source->path);
	char dir[PATH_MAX], path[PATH_MAX];

	scnprintf(dir, sizeof(dir), "%s/%u", vm_dir, index);
	if (mkdir_p(dir, 0700))
		return -1;

	/* In a directory, text files are told apart by their names. */
	if (source->tab)
		name = source->kind == GUEST_FILE_KALLSYMS ? "kallsyms" : "modules";
	path__join(path, sizeof(path), dir, name);

	if (source->cached && !link(source->cached, path))
		return 0;
	if (!is_regular_file(source->path)) {
		errno = ESPIPE;
		return -1;
	}
	if (copyfile_mode(source->path, path, 0600))
		return -1;

	free(source->cached);
	source->cached = strdup(path);
	return 0;
}

static int save_vm(const struct guest_vm *vm)
{
	struct guest_source *source;
	unsigned int index = 0;
	char dir[PATH_MAX];

	guest_vm__cache_dir(vm, dir, sizeof(dir));
	for (int kind = 0; guest_files__given() && kind < GUEST_FILE_SYMFS; kind++) {
		guest_sources__for_each(vm->used, kind, source) {
			if (!index && rm_rf(dir))
				return -1;
			if (save_source(dir, index++, source)) {
				pr_err("Cannot copy %s to %s: %m\n", source->path, dir);
				return -1;
			}
		}
	}

	if (!access(dir, F_OK)) {
		relative_dir(vm, dir, NAME_MAX);
		printf("%s\n", dir);
	}
	return 0;
}

struct cache_tool {
	struct perf_tool	tool;
	struct guest_vms	*vms;
};

static int process_sample(const struct perf_tool *tool, union perf_event *event __maybe_unused,
			  struct perf_sample *sample, struct machine *machine __maybe_unused)
{
	guest_vm__for_sample(container_of(tool, struct cache_tool, tool)->vms, sample);
	return 0;
}

int guest_cache__add(const char *perf_data, bool force)
{
	struct perf_data data = { .path = perf_data, .mode = PERF_DATA_MODE_READ, .force = force };
	struct perf_session *session;
	struct cache_tool cache;
	struct guest_vm *vm;
	int err;

	perf_tool__init(&cache.tool, /*ordered_events=*/true);
	cache.tool.ordering_requires_timestamps = true;
	cache.tool.sample = process_sample;
	cache.tool.comm = perf_event__process_comm;
	cache.tool.fork = perf_event__process_fork;
	cache.tool.attr = perf_event__process_attr;
	cache.tool.feature = perf_event__process_feature;

	session = perf_session__new(&data, &cache.tool);
	if (IS_ERR(session))
		return PTR_ERR(session);

	cache.vms = guest_vms__new(&session->machines);
	err = cache.vms ? zstd_init(&session->zstd_data, 0) : -ENOMEM;
	if (!err)
		err = perf_session__process_events(session);
	if (!err) {
		guest_vms__for_each(cache.vms, vm)
			err = save_vm(vm) ?: err;
	}

	guest_vms__delete(cache.vms);
	perf_session__delete(session);
	return err;
}

int guest_cache__purge(void)
{
	char path[PATH_MAX];

	path__join(path, sizeof(path), buildid_dir, CACHE_DIR);
	return rm_rf(path);
}
