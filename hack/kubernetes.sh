#!/usr/bin/env bash
# Prints the folder that holds the Kubernetes programs for the sandbox, and fetches them first if need be.
set -euo pipefail

kubernetes=1.34.3
etcd=3.6.5
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
programs=(kube-apiserver kube-controller-manager kube-scheduler kubectl)

complete() {
	for program in etcd "${programs[@]}"; do
		[ -x "$1/$program" ] || return 1
	done
}

from_conda() {
	"$1" create --yes --prefix "$2" --override-channels --channel conda-forge \
		"kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" etcd
}

from_releases() {
	local arch archive
	arch=$(go env GOARCH)
	archive=etcd-v$etcd-linux-$arch.tar.gz
	mkdir -p "$1/bin" && cd "$1/bin"
	for program in "${programs[@]}"; do
		echo "Fetching $program $kubernetes"
		url=https://dl.k8s.io/release/v$kubernetes/bin/linux/$arch/$program
		curl --fail --location --progress-bar --remote-name "$url"
		echo "$(curl --fail --location --silent --show-error "$url.sha256")  $program" | sha256sum --check
		chmod +x "$program"
	done
	echo "Fetching etcd $etcd"
	url=https://github.com/etcd-io/etcd/releases/download/v$etcd
	curl --fail --location --progress-bar --remote-name "$url/$archive"
	curl --fail --location --silent --show-error "$url/SHA256SUMS" | grep -F " $archive" | sha256sum --check
	tar --extract --strip-components=1 --file "$archive" "${archive%.tar.gz}/etcd"
	rm "$archive"
}

if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then
	if complete "$KUBEBUILDER_ASSETS"; then
		echo "$KUBEBUILDER_ASSETS"
		exit
	fi
	echo "KUBEBUILDER_ASSETS lacks one of etcd ${programs[*]}, so it is not used." >&2
fi

prefix=$tools/kubernetes-$kubernetes
if ! complete "$prefix/bin"; then
	echo "Fetching Kubernetes $kubernetes and etcd into $prefix" >&2
	rm -rf "$prefix"
	if conda=$(command -v micromamba || command -v conda); then
		from_conda "$conda" "$prefix" >&2
	else
		(from_releases "$prefix") >&2
	fi
fi
echo "$prefix/bin"
