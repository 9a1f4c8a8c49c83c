/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_ATTR_H
#define __PERF_GUEST_ATTR_H

#include "util/evsel.h"
#include "util/sample.h"

/* What the kernel was asked for.  With :S, a member of a group has its leader's samples. */
static inline const struct perf_event_attr *
perf_sample__guest_attr(const struct perf_sample *sample)
{
	const struct perf_evsel *evsel = &sample->evsel->core;

	if (!evsel->attr.sample_period && (evsel->attr.sample_type & PERF_SAMPLE_READ))
		evsel = evsel->leader;
	return &evsel->attr;
}

#endif /* __PERF_GUEST_ATTR_H */
