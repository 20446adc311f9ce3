#!/usr/bin/env bash
# Runs golangci-lint: the pinned version from conda-forge if micromamba or conda is installed, else the one on PATH.
set -euo pipefail

version=2.12.2
prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/golangci-lint-$version
if [ ! -x "$prefix/bin/golangci-lint" ] && conda=$(command -v micromamba || command -v conda); then
	rm -rf "$prefix"
	"$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "golangci-lint=$version"
fi
PATH=$prefix/bin:$PATH exec golangci-lint "$@"
