/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_ATTR_H
#define __PERF_GUEST_ATTR_H

#include "util/evsel.h"
#include "util/sample.h"

/* What the kernel was asked for.  With :S, a member of a group has its leader's samples. */
static inline const struct perf_event_attr *
perf_sample__guest_attr(const struct perf_sample *sample)
{
	static const struct perf_event_attr none;
	const struct perf_event_attr *attr;

	/* The tool has made this one up. */
	if (!sample->evsel)
		return &none;

	attr = &sample->evsel->core.attr;
	if (!attr->sample_period && (attr->sample_type & PERF_SAMPLE_READ))
		return &sample->evsel->core.leader->attr;
	return attr;
}

#endif /* __PERF_GUEST_ATTR_H */
