/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __PERF_GUEST_CONVERT_H
#define __PERF_GUEST_CONVERT_H

#include <linux/types.h>

struct guest_converter;
struct machines;
struct perf_event_attr;
struct perf_sample;

struct guest_converter *guest_converter__new(struct machines *machines);
void guest_converter__delete(struct guest_converter *conv);

int guest_converter__take(struct guest_converter *conv, struct perf_sample *sample);
void guest_converter__put_back(struct guest_converter *conv, struct perf_sample *sample);
u64 guest_converter__sample_type(u64 sample_type);
void guest_converter__update_attr(struct perf_event_attr *attr);
void guest_converter__print_summary(struct guest_converter *conv);

#endif /* __PERF_GUEST_CONVERT_H */
