# docker buildx build --platform linux/amd64,linux/arm64 --build-arg VERSION=v0.1.0 -t IMAGE .

# The probe uses cgo, so the build cross-compiles C too instead of running under emulation.
# Its glibc must be no newer than that of the base image below.
FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS source
ARG BUILDARCH
ARG TARGETARCH
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
RUN case "$TARGETARCH" in \
      amd64) machine=x86_64 ;; \
      arm64) machine=aarch64 ;; \
      *) echo "NVIDIA's driver does not run on $TARGETARCH" >&2; exit 1 ;; \
    esac; \
    if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
      apt-get update; \
      apt-get install -y --no-install-recommends "gcc-${machine/_/-}-linux-gnu" "libc6-dev-$TARGETARCH-cross"; \
      rm -rf /var/lib/apt/lists/*; \
    fi; \
    go env -w "CC=$machine-linux-gnu-gcc"
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .

FROM source AS build
ARG TARGETARCH
ARG VERSION=devel
RUN --mount=type=cache,target=/root/.cache/go-build \
    hack/build.sh "linux/$TARGETARCH" "$VERSION" /out gpugate gpugate-probe

# For kind: the same programs, with simulated GPUs. Never run it on a real cluster.
FROM build AS build-kind
ARG TARGETARCH
ARG VERSION=devel
RUN --mount=type=cache,target=/root/.cache/go-build \
    hack/build.sh "linux/$TARGETARCH" "$VERSION" /out gpugate-kind-driver && \
    /out/gpugate-kind-driver library /standin/libnvidia-ml.so.1

FROM gcr.io/distroless/base-debian12:nonroot AS kind
COPY --from=build-kind /out/ /usr/local/bin/
COPY --from=build-kind /standin/ /standin/

# The probe loads the node's NVML library, which needs glibc.
FROM gcr.io/distroless/base-debian12:nonroot
ARG VERSION=devel
LABEL org.opencontainers.image.title=gpugate \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /out/ /usr/local/bin/
COPY LICENSE /LICENSE
USER 65532:65532
ENTRYPOINT ["gpugate"]
