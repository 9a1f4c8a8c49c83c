# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # the settings are those of scripts/lab
# The AMD host.
. "$ROOT/scripts/lib/machine-qemu.sh"

machine_prepare() {
	find_qemu qemu-system-x86 qemu-system-x86_64
	if ((icount)); then
		# Each round of a string instruction counts as one: keep to word copies.
		qemu+=(-accel tcg -cpu "max,-erms,-fsrm" -icount "shift=0,sleep=off")
	elif accelerated "$machine"; then
		qemu+=(-accel kvm -cpu host)
	else
		qemu+=(-accel tcg -cpu max)
	fi
	qemu+=(-M q35)
	qemu_prepare
}
