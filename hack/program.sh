#!/usr/bin/env bash
# Usage: program.sh PACKAGE[=VERSION] PROGRAM
# Prints the path of a program from a conda-forge package, which it installs into the tool folder if need be.
# Without micromamba or conda, it looks on PATH.
set -euo pipefail

prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/${1/=/-}
if [ ! -x "$prefix/bin/$2" ] && conda=$(command -v micromamba || command -v conda); then
	rm -rf "$prefix"
	"$conda" create --yes --prefix "$prefix" --override-channels --channel conda-forge "$1" >&2
fi
if ! PATH=$prefix/bin:$PATH command -v "$2"; then
	echo "$2 is missing. Install $1 with your package manager, or install micromamba." >&2
	exit 1
fi
