# An image with t5mpi installed from its .deb. In the checkout:
#   docker build -f packaging/Dockerfile -t t5mpi .
# docs/guide/install.md covers GPUs and Apptainer.
ARG BUILD_IMAGE=debian:12-slim
ARG RUN_IMAGE=debian:12-slim

FROM ${BUILD_IMAGE} AS build
COPY . /source
WORKDIR /source
RUN scripts/setup.sh \
    && apt-get install -y --no-install-recommends dpkg-dev file \
    && cmake --build --preset release --target package

FROM ${RUN_IMAGE}
COPY --from=build /source/build/release/*.deb /tmp/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/*.deb \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/*
# Docker runs its programs as root.
ENV OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
WORKDIR /project
CMD ["t5mpi", "--help"]
