# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # the settings are those of scripts/lab
# The AMD host: QEMU, with the caller's files shared over 9p.

# Sets the array qemu.  Under emulators older than 10, nested Linux guests crash.
find_qemu() {
	local dir=$CACHE/qemu-x86

	need_packages qemu-system-x86
	qemu=(qemu-system-x86_64)
	[[ $(qemu-system-x86_64 --version) =~ version\ [0-9]\. ]] || return 0
	suite_unpack "$(debian_codename)-backports" "$dir" \
		qemu-system-x86 qemu-system-common qemu-system-data
	qemu=("$dir/usr/bin/qemu-system-x86_64" -L "$dir/usr/share/qemu" -L /usr/share/seabios)
}

# share TAG DIR [OPTIONS]
share() {
	qemu+=(-virtfs "local,mount_tag=$1,path=${2//,/,,},security_model=none,multidevs=remap${3:+,$3}")
}

machine_prepare() {
	find_qemu
	if ((icount)); then
		# Each round of a string instruction counts as one: keep to word copies.
		qemu+=(-accel tcg -cpu "max,-erms,-fsrm" -icount "shift=0,sleep=off")
	elif accelerated "$machine"; then
		qemu+=(-accel kvm -cpu host)
	else
		qemu+=(-accel tcg -cpu max)
	fi
	share root / readonly=on
	share cwd "$PWD"
	share run "$run"
	pack_initrd
	# shellcheck disable=SC2034 # for scripts/lab
	emulator=("${qemu[@]}" -M q35 -smp "$cpus" -m "${memory:-4096}" -nodefaults -nic none
		-display none -no-reboot -serial "file:$run/console" -kernel "$run/bzImage"
		-initrd "$run/initrd" -append "$cmdline lab_files=9p")
}

machine_finish() {
	:
}
