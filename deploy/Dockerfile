# From the repository's root:
#
#   docker build -f deploy/Dockerfile -t a2a-router .
#   docker build -f deploy/Dockerfile -t a2a-router-loadtest --target loadtest .

FROM rust:1.100-trixie AS source
WORKDIR /src
COPY . .
RUN mkdir -p /out/data

FROM source AS build-router
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --package a2a-router && cp target/release/a2a-router /out/

FROM source AS build-loadtest
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --package loadtest && cp target/release/loadtest /out/

# glibc and the CA roots, with no shell.
FROM gcr.io/distroless/cc-debian13:nonroot AS runtime
COPY --from=source --chown=65532:65532 /out/data /data
COPY LICENSE /usr/share/doc/a2a-router/
USER 65532:65532
WORKDIR /data

FROM runtime AS loadtest
COPY --from=build-loadtest /out/loadtest /usr/local/bin/
ENTRYPOINT ["loadtest"]

# The last stage is the default target.
FROM runtime AS router
COPY --from=build-router /out/a2a-router /usr/local/bin/
ENV A2A_LISTEN=0.0.0.0:3000 A2A_DATA_DIR=/data
VOLUME /data
EXPOSE 3000
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["a2a-router", "health"]
ENTRYPOINT ["a2a-router"]
CMD ["serve"]
