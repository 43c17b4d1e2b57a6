# From the repository's root: docker build --file deploy/Dockerfile --tag listenmux:0.2.0 .
FROM rust:1.95-bookworm AS builder
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --release --package listenmux \
    && deploy/rootfs target/release/listenmux /rootfs /owned

FROM scratch
LABEL org.opencontainers.image.title="listenmux" \
      org.opencontainers.image.description="A reverse proxy and subscription gateway for MCP" \
      org.opencontainers.image.licenses="MIT"
COPY --from=builder /rootfs/ /
COPY --from=builder --chown=65532:65532 /owned/ /var/lib/
# A number, so that Kubernetes can verify runAsNonRoot. This user can write only to the state's folder.
USER 65532:65532
# Nothing outside a container reaches its loopback address.
ENV LISTENMUX_BIND=0.0.0.0:8080 \
    LISTENMUX_ADMIN_BIND=0.0.0.0:9464 \
    PATH=/usr/local/bin
# Mount a volume here to keep the generated key beyond the container.
ENV STATE_DIRECTORY=/var/lib/listenmux
EXPOSE 8080 9464
ENTRYPOINT ["/usr/local/bin/listenmux"]
