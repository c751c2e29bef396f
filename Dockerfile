FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/treekiln \
    && /opt/treekiln/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home treekiln && install -d -o treekiln /data
COPY --from=build /opt/treekiln /opt/treekiln
# Kernels are compiled for the CPU at hand on first use, and kept beside the models.
ENV PATH=/opt/treekiln/bin:$PATH TREEKILN_HOST=0.0.0.0 TREEKILN_STORE=/data NUMBA_CACHE_DIR=/data/kernels
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
ENTRYPOINT ["treekiln"]
CMD ["serve"]
