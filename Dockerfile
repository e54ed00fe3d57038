FROM debian:trixie-slim AS base
# Redis is for a container that runs alone, with no ALLOCATOR_REDIS_URL.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 redis-server \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
COPY . /src
# Its own pip stays behind, as do the libraries' test suites and headers, and Arrow's RPC client.
RUN python3 -m venv /opt/pip \
    && python3 -m venv --without-pip /opt/allocator \
    && /opt/pip/bin/pip --python /opt/allocator/bin/python install --no-cache-dir /src \
    && cd /opt/allocator/lib/python3*/site-packages \
    && find numpy scipy pyarrow -type d \( -name tests -o -name include \) -prune -exec rm -r {} + \
    && rm pyarrow/*flight*

FROM base
RUN useradd --uid 10001 --user-group --home-dir /data --shell /usr/sbin/nologin allocator \
    && install --directory --owner allocator --group allocator --mode 700 /data
COPY --from=build /opt/allocator /opt/allocator
ENV PATH=/opt/allocator/bin:$PATH \
    ALLOCATOR_HOST=0.0.0.0 \
    ALLOCATOR_PORT=8000 \
    ALLOCATOR_DATA_DIR=/data
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-I", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['ALLOCATOR_PORT'])); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["allocator"]
CMD ["serve"]
