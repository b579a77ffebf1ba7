FROM python:3.14-slim AS base
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv \
    && useradd --uid 10001 --create-home mgat \
    && install -d -o mgat /data /data/artifacts
ENV MGAT_HOME=/data NUMBA_CACHE_DIR=/data/kernels
ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /data
ENTRYPOINT ["mgat"]

FROM base AS service
RUN --mount=source=.,target=/source uv pip install --excludes /source/service/excludes.txt /source
USER 10001

FROM base AS trainer
RUN --mount=source=.,target=/source uv pip install --torch-backend cpu /source
USER 10001

FROM base AS service-gpu
RUN --mount=source=.,target=/source \
    uv pip install --excludes /source/service/excludes-gpu.txt '/source[faiss-gpu]'
USER 10001

FROM base AS trainer-gpu
RUN --mount=source=.,target=/source uv pip install /source
USER 10001
