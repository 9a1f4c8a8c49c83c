/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_FILTER_H
#define __PERF_GUEST_FILTER_H

#include <stdbool.h>
#include <subcmd/parse-options.h>

struct perf_sample;

enum guest_filter_kind {
	GUEST_FILTER_VM,
	GUEST_FILTER_VCPU,
	GUEST_FILTER_SPACE,
};

int guest_filter__parse_option(const struct option *opt, const char *arg, int unset);
bool guest_filter__given(void);

/* Do the options below leave out this sample?  Ask once it is attached. */
bool guest_filter__skips(const struct perf_sample *sample);

/* Name what was asked for and has matched no sample. */
void guest_filter__warn_unused(void);

#define OPT_GUEST_FILTER(name, kind, arg, text)					\
	{ .type = OPTION_CALLBACK, .long_name = (name), .argh = (arg),		\
	  .help = (text), .callback = guest_filter__parse_option,		\
	  .defval = (kind), .flags = PARSE_OPT_NONEG }

#define OPTS_GUEST_FILTERS()							\
	OPT_GUEST_FILTER("vm", GUEST_FILTER_VM, "vm[,vm...]",			\
			 "only consider these VMs, by name or pid"),		\
	OPT_GUEST_FILTER("vcpu", GUEST_FILTER_VCPU, "vcpu[-vcpu][,...]",	\
			 "only consider these vCPUs"),				\
	OPT_GUEST_FILTER("guest-space", GUEST_FILTER_SPACE, "[vm:]hex[,...]",	\
			 "only consider these guest address spaces")

#endif /* __PERF_GUEST_FILTER_H */
