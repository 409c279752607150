# Builds one controller from source. From the root of the checkout:
#
#   docker build --file docker/Dockerfile --build-arg BINARY=zservice --tag REGISTRY/zservice:0.1.0 .

ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
ARG BINARY
WORKDIR /source
COPY . .
RUN docker/build.sh /images "${BINARY:?pass --build-arg BINARY=NAME}"

FROM scratch
ARG BINARY
ARG VERSION=0.1.0
ARG REVISION
ARG SOURCE
LABEL org.opencontainers.image.title="${BINARY}" \
      org.opencontainers.image.description="Flotilla's ${BINARY} controller" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}" \
      org.opencontainers.image.source="${SOURCE}" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /images/${BINARY}/ /
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/controller"]
