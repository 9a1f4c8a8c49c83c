/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_SCRIPT_H
#define __PERF_GUEST_SCRIPT_H

struct option;

/* Save those of the options in @argv that are about guests. */
int guest_script__export_options(int argc, const char **argv);

/* Parse what the perf script that started this one has saved. */
int guest_script__import_options(const struct option *options);

#endif /* __PERF_GUEST_SCRIPT_H */
