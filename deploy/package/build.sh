#!/bin/sh
# build.sh VERSION DIR writes static binaries and packages to DIR. The same
# commit and Go version give the same bytes.
set -eu
: "${1:?no version: outside a git checkout, run make dist VERSION=1.2.3}"
mkdir -p "$2"
out=$(cd "$2" && pwd)
cd "$(dirname "$0")/../.."

STAGE=$(mktemp -d)
trap 'rm -rf "$STAGE"' EXIT
: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || echo 1)}"
export VERSION="$1" STAGE SOURCE_DATE_EPOCH CGO_ENABLED=0

GOBIN=$STAGE go install -trimpath github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
for shell in bash zsh fish; do
	go run -trimpath ./cmd/ipoib-agent completion $shell >"$STAGE/$shell"
done
gzip -9n <deploy/ipoib-agent.8 >"$STAGE/man.gz"

for ARCH in amd64 arm64 ppc64le; do
	GOOS=linux GOARCH=$ARCH go build -trimpath -buildvcs=false -ldflags="-s -w -X main.version=$VERSION" \
		-o "$STAGE/ipoib-agent" ./cmd/ipoib-agent
	cp "$STAGE/ipoib-agent" "$out/ipoib-agent-linux-$ARCH"
	for format in deb rpm; do
		ARCH=$ARCH "$STAGE/nfpm" package --config deploy/package/nfpm.yaml --packager $format --target "$out"
	done
done
(cd "$out" && sha256sum ipoib-agent* >SHA256SUMS)
