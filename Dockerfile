# The official Redis image with rl loaded. docs/operations.md says how to run it.

# Version 8 or later, on Debian: those images load every module in /usr/local/lib/redis/modules,
# so a configuration for this image must have no loadmodule line for it.
ARG REDIS_VERSION=8.8

FROM rust:1.95-bookworm AS build
WORKDIR /rl
COPY . .
RUN make build

FROM redis:${REDIS_VERSION}
COPY --from=build /rl/librl.so /usr/local/lib/redis/modules/librl.so
