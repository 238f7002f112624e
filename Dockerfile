# Two images: Redis with rl loaded, which is the default, and `--target gateway`.
# docs/deployment.md says how to run them.

# Version 8 or later, on Debian: those images load every module in /usr/local/lib/redis/modules.
ARG REDIS_VERSION=8.8

FROM rust:1.95-bookworm AS source
WORKDIR /rl
COPY . .

FROM source AS command
RUN make cli

FROM source AS module
RUN make build

FROM debian:bookworm-slim AS gateway
COPY --from=command /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=command /rl/rl /usr/local/bin/rl
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["rl"]
CMD ["serve", "/etc/rl/rl.toml"]

FROM redis:${REDIS_VERSION} AS redis
COPY --from=module /rl/librl.so /usr/local/lib/redis/modules/librl.so
COPY scripts/load-once.sh /usr/local/bin/
# The entry point's last line starts the server. The build fails if that line has changed.
RUN sed -i 's/^exec "$@"$/exec load-once.sh "$@"/' /usr/local/bin/docker-entrypoint.sh && \
    grep -q load-once /usr/local/bin/docker-entrypoint.sh
