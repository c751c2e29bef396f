FROM debian:12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/treekiln/bin:$PATH
COPY . /source
RUN python3 -m venv /opt/treekiln && pip install --no-cache-dir --constraint /source/constraints.txt /source
COPY deploy /opt/treekiln/deploy
RUN /opt/treekiln/deploy/bake.sh

FROM debian:12-slim
RUN apt-get update && apt-get install --yes --no-install-recommends python3 && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 treekiln && install -d -o treekiln /data
COPY --from=build /opt/treekiln /opt/treekiln
# /dev/shm can be written even when the root file system cannot.
ENV PATH=/opt/treekiln/bin:$PATH TMPDIR=/dev/shm TREEKILN_HOST=0.0.0.0 TREEKILN_STORE=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "/opt/treekiln/deploy/health.py"]
ENTRYPOINT ["/opt/treekiln/deploy/entrypoint.sh"]
CMD ["serve"]
