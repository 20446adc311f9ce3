ARG GO_IMAGE=golang:1.27

# Go cross-compiles, so this stage runs natively for every target platform.
FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /manager \
    -ldflags "-s -w -X $(go list -m)/internal/version.release=$VERSION" ./cmd/manager

FROM scratch
# For workload clusters whose API server has a publicly signed certificate.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /manager /manager
USER 65532:65532
ENTRYPOINT ["/manager"]
