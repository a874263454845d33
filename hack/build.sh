#!/bin/bash
# Builds programs for release. The image and the archives both come through here.
set -euo pipefail
if [ $# -lt 4 ]; then
  echo "usage: $0 OS/ARCH VERSION DIR PROGRAM..." >&2
  exit 2
fi
export GOOS=${1%/*} GOARCH=${1#*/}
version=$2 dir=$3
shift 3

for program in "$@"; do
  package=./cmd/$program cgo=0 flags="-s -w -X github.com/gpugate/gpugate/internal/version.stamp=$version"
  if [ "$program" = gpugate-probe ]; then
    # NVML's symbols appear only once the probe has loaded the library, so they must be bound late.
    cgo=1 flags+=" -extldflags=-Wl,-z,lazy"
  elif [ "$program" = gpugate-kind-driver ]; then
    package=./kind/cmd/$program
  fi
  CGO_ENABLED=$cgo go build -trimpath -ldflags "$flags" -o "$dir/" "$package"
done
