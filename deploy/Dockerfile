# From the repository's root: docker build -f deploy/Dockerfile -t densiflow .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/densiflow \
    && /opt/densiflow/bin/pip install --no-cache-dir --constraint constraints.txt '.[aws]'

FROM python:3.11-slim-bookworm
COPY --from=build /opt/densiflow /opt/densiflow

# numba files compiled kernels under the CPU they were made for, so the image names one that every host can
# run. Where all hosts have AVX2, build with --build-arg CPU=x86-64-v3.
ARG CPU=generic
ENV PATH=/opt/densiflow/bin:$PATH \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/tmp/kernels \
    OPENBLAS_NUM_THREADS=1 \
    PYTHONUNBUFFERED=1 \
    DENSIFLOW_HTTP=0.0.0.0:8321
RUN export NUMBA_CACHE_DIR=/opt/densiflow/kernels \
    && python -m densiflow.local.kernels \
    && DENSIFLOW_PERIOD=360 python -m densiflow.local.kernels \
    && DENSIFLOW_ESTIMATOR=single python -m densiflow.local.kernels \
    && DENSIFLOW_ESTIMATOR=single DENSIFLOW_KERNEL=uniform python -m densiflow.local.kernels \
    && chmod -R a+rX /opt/densiflow/kernels \
    && useradd --uid 10001 --no-create-home --home-dir /tmp densiflow

USER 10001:10001
WORKDIR /tmp
EXPOSE 8321 8322
# numba reads its cache only from a folder it can write to, and /tmp may be the only one.
ENTRYPOINT ["/bin/sh", "-c", "cp -R /opt/densiflow/kernels /tmp/ && exec densiflow \"$@\"", "densiflow"]
CMD ["worker"]
