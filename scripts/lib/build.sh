# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds of the work tree.  Each ends by publishing a snapshot under
# $CACHE/out, which is all that a run uses.  Needs common.sh.

BUILD=$CACHE/build
OUT=$CACHE/out
KERNEL_PACKAGES=(build-essential bc bison ccache flex git libelf-dev libssl-dev lz4 rsync)
PERF_PACKAGES=(libdw-dev liblzma-dev libslang2-dev libtraceevent-dev libunwind-dev libzstd-dev
	pkg-config python3-dev python3-setuptools zlib1g-dev)
read -ra PERF_FLAGS <<<"LIBUNWIND=1 NO_LIBBPF=1 BUILD_BPF_SKEL=0 NO_JEVENTS=1 NO_LIBLLVM=1 \
	NO_JVMTI=1 NO_LIBPFM4=1 NO_CAPSTONE=1 NO_SHELLCHECK=1 NO_RUST=1 NO_LIBNUMA=1 NO_SDT=1 \
	NO_BABELTRACE2=1 NO_LIBDEBUGINFOD=1 PYTHON=/usr/bin/python3 \
	PYTHON_CONFIG=/usr/bin/python3-config ${LAB_PERF_FLAGS:-}"

# From here on, build the unpatched base, beside the work tree's builds.
use_base() {
	TREE=$CACHE/base/tree BUILD=$CACHE/base/build OUT=$CACHE/base/out
}

check_out_base() {
	[ ! -d "$TREE" ] || return 0
	rm -rf "$TREE.part"
	step "checking the base out" git clone --shared -b base "$CACHE/tree" "$TREE.part"
	mv "$TREE.part" "$TREE"
}

# sources PATHSPEC...: changes whenever one of these files of the tree does.
sources() {
	git -C "$TREE" ls-files -s -- "$@"
	git -C "$TREE" ls-files -zmo --exclude-standard -- "$@" |
		(cd "$TREE" && xargs -0r sha256sum 2>&1) || true
}

# snapshot NAME STAMP CMD...: unless $OUT/NAME was made from STAMP, have CMD
# fill the directory given as its last argument, and publish that.
snapshot() {
	local link=$OUT/$1 stamp=$2 dir
	shift 2

	[ "$(cat "$link/stamp" 2>/dev/null)" != "$stamp" ] || return 0
	need_packages "${KERNEL_PACKAGES[@]}"
	mkdir -p "$OUT"
	rm -rf "$link-new"
	mkdir "$link-new"
	"$@" "$link-new"
	echo "$stamp" >"$link-new/stamp"
	dir=$(mktemp -u "$link.XXXXXX")
	mv "$link-new" "$dir"
	publish "$dir" "$link"
}

# A kernel's name lists its fragments: x86-debug is x86.config plus debug.config.
fragments() {
	local part

	for part in ${1//-/ }; do
		echo "$ROOT/scripts/config/$part.config"
	done
}

# kmake NAME ARG...
kmake() {
	local build=$BUILD/$1
	shift
	# The flags of a calling make are not meant for the kernel's.
	MAKEFLAGS='' make -C "$TREE" O="$build" CC="ccache gcc" -j"$JOBS" "$@"
}

configure_kernel() {
	local build=$BUILD/$1 files

	mapfile -t files < <(fragments "$1")
	mkdir -p "$build"
	kmake "$1" tinyconfig &&
		(cd "$build" && "$TREE/scripts/kconfig/merge_config.sh" -m .config "${files[@]}") &&
		kmake "$1" olddefconfig
}

compile_kernel() {
	local build=$BUILD/$1 files

	mapfile -t files < <(fragments "$1")
	step "configuring the $1 kernel" configure_kernel "$1"
	grep -h '^CONFIG_' "${files[@]}" | grep -vxFf "$build/.config" | sed 's/=.*//' |
		while read -r option; do
			grep -qx "# $option is not set" "${files[@]}" || say "note: $option did not take effect"
		done || true
	step "building the $1 kernel (the first time, a quarter of an hour on two cores)" \
		kmake "$1" bzImage modules
	cp "$build"/{arch/x86/boot/bzImage,vmlinux,.config} "$2"
	sed 's/\.o$/.ko/' "$build/modules.order" | (cd "$build" && xargs -r cp -t "$2")
}

# build_kernel NAME
build_kernel() {
	local stamp

	stamp=$({
		sources . :^tools :^Documentation :^MAINTAINERS
		fragments "$1" | xargs -d '\n' cat
	} | sha256sum)
	locked "build-$1" snapshot "$1" "$stamp" compile_kernel "$1"
}

compile_perf() {
	local build=$BUILD/perf

	need_packages "${PERF_PACKAGES[@]}"
	mkdir -p "$build"
	# perf finds its scripts and tests under the prefix: the published link.
	MAKEFLAGS='' step "building perf" make -C "$TREE/tools/perf" -f Makefile.perf O="$build" \
		-j"$JOBS" CC="ccache gcc" CXX="ccache g++" "${PERF_FLAGS[@]}" \
		prefix="$OUT/perf" DESTDIR="$1/root" install-bin
	mv "$1/root$OUT/perf"/* "$1"
	rm -r "$1/root"
}

build_perf() {
	local stamp

	stamp=$({
		sources tools :^tools/testing
		echo "${PERF_FLAGS[@]}"
	} | sha256sum)
	locked build-perf snapshot perf "$stamp" compile_perf
}

# install_selftests BUILD DIR PROGRAM...: these programs of the kvm collection alone.
install_selftests() {
	local build=$1 dir=$2
	shift 2

	need_packages uuid-dev
	mkdir -p "$build"
	MAKEFLAGS='' make -C "$TREE" O="$build" -j"$JOBS" headers &&
		MAKEFLAGS='' make -C "$TREE/tools/testing/selftests" O="$build" -j"$JOBS" \
			CC="ccache gcc" TARGETS=kvm FORCE_TARGETS=1 TEST_GEN_PROGS_x86="$*" \
			TEST_PROGS_x86= TEST_GEN_PROGS_EXTENDED_x86= KSFT_INSTALL_PATH="$dir" install
}

compile_selftests() {
	local programs

	mapfile -t programs < <(git -C "$TREE" diff --name-only --diff-filter=A \
		--relative=tools/testing/selftests/kvm/ base | sed -nE 's,^((x86/)?[^/]*_test)\.c$,\1,p')
	((${#programs[@]})) || die "the series adds no selftest"
	step "building the selftests" install_selftests "$BUILD/selftests" "$1" "${programs[@]}"
}

build_selftests() {
	local stamp

	stamp=$(sources tools/{testing/selftests,include,arch} include/uapi arch/x86/include/uapi | sha256sum)
	locked build-selftests snapshot selftests "$stamp" compile_selftests
}
