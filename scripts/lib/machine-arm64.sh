# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # the settings are those of scripts/lab
# The arm64 host.  It has VHE unless kvm-arm.mode says otherwise, and a PMU.
. "$ROOT/scripts/lib/machine-qemu.sh"

machine_prepare() {
	local files

	files=$(arm64_root)
	cp "$files/usr/bin/busybox" "$run/root/bin"
	printf '%s' "$files/usr" >"$run/root/job/usr"
	cmdline=${cmdline/ttyS0/ttyAMA0}

	find_qemu qemu-system-arm qemu-system-aarch64
	qemu+=(-accel tcg -M "virt,virtualization=on,gic-version=3" -cpu "max,pauth-impdef=on")
	qemu_prepare
}
