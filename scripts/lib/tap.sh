# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Result lines for the programs in scripts/tests.

# check NAME CMD...: one result.  CMD runs in a subshell that stops at its first
# failure, and its output is shown only then.
check() {
	local name=$1 output options=$-
	shift

	# Not as a condition, where bash would ignore set -e.
	set +e
	output=$(set -eE; trap 'echo "failed: $BASH_COMMAND" >&2' ERR; exec 2>&1; "$@")
	# shellcheck disable=SC2181
	if (($? == 0)); then
		echo "ok $name"
	else
		tail -n 60 <<<"$output" | sed 's/^/# /'
		echo "not ok $name"
	fi
	[[ $options != *e* ]] || set -e
}

# refuses PATTERN CMD...: CMD must fail, and say something that matches.
refuses() {
	local pattern=$1 output
	shift

	if output=$("$@" 2>&1); then
		echo "$* succeeded: $output"
		return 1
	fi
	echo "$output"
	grep -qE -- "$pattern" <<<"$output"
}
