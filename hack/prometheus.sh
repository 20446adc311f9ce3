#!/usr/bin/env bash
# Prints the folder that holds prometheus and promtool. If they are not on PATH, it unpacks the distribution's
# packages into the tool folder, which needs no root and starts no service. conda-forge has no promtool.
set -euo pipefail

prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/prometheus
if ! PATH=$PATH:$prefix/usr/bin command -v promtool >/dev/null && command -v apt-get >/dev/null; then
	mkdir -p "$prefix"
	for package in prometheus promtool; do
		# Older releases have both programs in the first package.
		if [ ! -x "$prefix/usr/bin/$package" ]; then
			(cd "$prefix" && apt-get download "$package" && dpkg-deb --extract "$package"_*.deb .) >&2
		fi
	done
fi
if ! promtool=$(PATH=$PATH:$prefix/usr/bin command -v promtool); then
	echo "The tests need prometheus and promtool, in one folder on PATH." >&2
	exit 1
fi
dirname "$promtool"
