/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the small VMM and its bare guest agree on.
 */
#ifndef BARE_H
#define BARE_H

#define RAM_SIZE	0x4000000
#define FRESH_START	0x3000000
#define FRESH_SIZE	0x100000
#define DEVICE_START	RAM_SIZE

#define PORT_IDLE	0x500	/* does nothing */
#define PORT_DISCARD	0x501	/* the host drops the pages at FRESH_START */

/* The guest's argument: vmm's -j option. */
enum job { JOB_SPIN, JOB_DEEP, JOB_EXITS, JOB_HALT };

#endif
