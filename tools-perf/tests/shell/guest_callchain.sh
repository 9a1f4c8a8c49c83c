#!/bin/bash
# Call graphs of a KVM guest
# SPDX-License-Identifier: GPL-2.0

set -e

dir=$(mktemp -d /tmp/__perf_test.guest.XXXXX)
trap '[ ! -s "$dir/pid" ] || kill "$(cat "$dir/pid")"; rm -rf "$dir"' EXIT
trap 'exit 1' TERM INT

skip() {
	echo "Skip: $1"
	exit 2
}

fail() {
	echo "Failed: $1"
	head -n 20 "$dir/log"
	exit 1
}

# A multiboot kernel that spins three calls deep, with a secret on its stack.
build_guest() {
	echo 'SECTIONS { .text 0x100000 : { *(.text) } /DISCARD/ : { *(.note*) } }' >"$dir/lds"
	cc -m32 -O0 -fno-omit-frame-pointer -fno-stack-protector -fno-pic -ffreestanding -static \
		-nostdlib -Wl,-N,--build-id=none -T "$dir/lds" -o "$dir/guest" -x c - <<'END'
asm(".text\n"
    ".long 0x1badb002, 0, -0x1badb002\n"
    ".globl _start\n"
    ".type _start, @function\n"
    "_start: mov $0x80000, %esp\n"
    "xor %ebp, %ebp\n"
    "call outer\n"
    ".size _start, . - _start + 1\n"
    "hlt");

void spin(void)
{
	for (;;)
		;
}

void inner(void)
{
	volatile unsigned int secret[2];

	/* Computed, as the code itself is recorded. */
	secret[0] = ~0x4b455953;
	secret[0] = ~secret[0];
	secret[1] = secret[0];
	spin();
}

void outer(void)
{
	inner();
}
END
}

record() {
	perf record -e cpu-clock -F 499 --guest -p "$(cat "$dir/pid")" -o "$dir/data" "$@" \
		-- sleep 1 >"$dir/log" 2>&1 || fail "perf record $*"
}

# The guest's chains, one a line and leaf first.
chains() {
	perf script -i "$dir/data" --guestvmlinux="$dir/guest" --vm=tiny -F ip,sym 2>"$dir/log" |
		awk '{ line = line " " $2 } !NF { print line; line = "" }'
}

has_chain() {
	chains >"$dir/chains"
	cat "$dir/chains" >>"$dir/log"
	[ "$(grep -c '^ spin inner outer _start $' "$dir/chains")" -ge 20 ] &&
		! grep '^ spin' "$dir/chains" | grep -qv '^ spin inner outer _start $'
}

[ "$(uname -m)" = x86_64 ] || skip "the guest is for x86-64"
[ -w /dev/kvm ] || skip "no access to KVM"
command -v qemu-system-x86_64 >/dev/null || skip "no QEMU"
grep -qsx 1 /proc/sys/kernel/perf_event_guest_callchain || skip "the kernel does not sample guests"
[ "$(id -u)" = 0 ] || skip "not root"
build_guest 2>/dev/null || skip "cannot compile for i386"

qemu-system-x86_64 -accel kvm -name tiny -nodefaults -display none -m 16 -kernel "$dir/guest" \
	-daemonize -pidfile "$dir/pid"

# The firmware runs first.
for _ in $(seq 10); do
	record -g --guest-call-graph=fp
	! has_chain || break
done
has_chain || fail "the kernel's walk of frame pointers"

record -g --guest-call-graph=dwarf
has_chain || fail "unwinding a raw copy of the stack"
grep -q SYEKSYEK "$dir/data" || fail "a raw copy lacks the guest's data"

record -g
has_chain || fail "unwinding a default recording"
! grep -q SYEKSYEK "$dir/data" || fail "a default recording has the guest's data"

perf kvm --host --guest -o "$dir/data" record -g -e '{cpu-clock:u,task-clock:u}:S' \
	-p "$(cat "$dir/pid")" -- true >"$dir/log" 2>&1 || fail "recording a group"
perf evlist -v -i "$dir/data" >"$dir/log"
[ "$(grep '^[a-z]*-clock' "$dir/log" | grep -cv exclude_guest)" = 2 ] ||
	fail "a modifier has excluded the guest"

echo "Call graphs of a KVM guest [Success]"
