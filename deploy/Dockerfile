# Build from the root of the repository: docker build -f deploy/Dockerfile -t allotd .
ARG PYTHON_IMAGE=python:3.13-slim
FROM ${PYTHON_IMAGE}

COPY pyproject.toml README.md LICENSE /usr/src/allotd/
COPY worker /usr/src/allotd/worker
RUN python -m pip install --no-cache-dir '/usr/src/allotd[kubernetes]'

# Compiled code is reused only on the processor that it was compiled for. `generic` is any processor.
# With this unset, each start compiles for the machine's own.
ENV NUMBA_CPU_NAME=generic
RUN NUMBA_CACHE_DIR=/opt/allotd/kernels python -c "from allotd.runtime.warm_up import warm_up; warm_up()" \
    && chmod -R a+rX /opt/allotd

COPY deploy/entrypoint.sh /opt/allotd/entrypoint.sh
# On this address the status page is off until it is given a password: see docs/monitoring.md.
ENV NUMBA_CACHE_DIR=/tmp/kernels ALLOTD_HTTP=0.0.0.0:8650
USER 10001:10001
EXPOSE 8650
ENTRYPOINT ["/bin/sh", "/opt/allotd/entrypoint.sh"]
CMD ["run"]
