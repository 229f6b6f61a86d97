#!/bin/sh
# build.sh VERSION DIR ARCH... writes static binaries, packages and a container
# image to DIR. The same commit and Go version give the same bytes.
set -eu
: "${1:?no version}"
VERSION=$1
mkdir -p "$2"
out=$(cd "$2" && pwd)
shift 2
: "${1:?no architecture}"
for arch; do
	case $arch in
	amd64 | arm64 | ppc64le) ;;
	*) echo "unknown architecture '$arch': choose from amd64, arm64 and ppc64le" >&2 && exit 1 ;;
	esac
done
cd "$(dirname "$0")/../.."

STAGE=$(mktemp -d)
trap 'rm -rf "$STAGE"' EXIT
: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || echo 1)}"
export VERSION STAGE SOURCE_DATE_EPOCH CGO_ENABLED=0

GOBIN=$STAGE go install -trimpath github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
for shell in bash zsh fish; do
	go run -trimpath ./cmd/ipoib-agent completion $shell >"$STAGE/$shell"
done
gzip -9n <deploy/ipoib-agent.8 >"$STAGE/man.gz"

for arch; do
	GOOS=linux GOARCH=$arch go build -trimpath -buildvcs=false -ldflags="-s -w -X main.version=$VERSION" \
		-o "$STAGE/ipoib-agent" ./cmd/ipoib-agent
	cp "$STAGE/ipoib-agent" "$out/ipoib-agent-linux-$arch"
	for format in deb rpm; do
		ARCH=$arch "$STAGE/nfpm" package --config deploy/package/nfpm.yaml --packager $format --target "$out"
	done

	usr=$STAGE/image/$arch/usr
	mkdir -p "$usr/bin" "$usr/share/doc/ipoib-agent"
	cp "$STAGE/ipoib-agent" "$usr/bin/"
	cp LICENSE "$usr/share/doc/ipoib-agent/copyright"
done
go run -C deploy/image -trimpath . -version "$VERSION" -time "$SOURCE_DATE_EPOCH" \
	-trees "$STAGE/image" -out "$out/ipoib-agent-$VERSION.oci.tar"
(cd "$out" && sha256sum ipoib-agent* >SHA256SUMS)
