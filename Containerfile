# Two images, which `--target console` and `--target agent` choose. See docs/deployment.md.

ARG BASE=debian:bookworm-slim

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --profile dist --bin ac-agent

# `--build-context program=DIR` takes a program that is built already instead.
FROM scratch AS program
COPY --from=build /source/target/dist/ac-agent /

FROM $BASE AS console
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -r /var/lib/apt/lists \
    && useradd --create-home console && install --directory --owner console --mode 700 /data
COPY --from=program /ac-agent /usr/local/bin/
USER console
ENV AC_CONSOLE_DIR=/data
VOLUME /data
EXPOSE 8790
ENTRYPOINT ["ac-agent", "console", "serve", "--listen", "0.0.0.0:8790"]
CMD ["--self-signed"]

FROM $BASE AS agent
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
    && rm -r /var/lib/apt/lists && useradd --create-home agent
COPY --from=program /ac-agent /usr/local/bin/
COPY scripts/container-agent /usr/local/bin/
USER agent
WORKDIR /home/agent
ENTRYPOINT ["container-agent"]
