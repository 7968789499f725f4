# From the repository's root: docker build -f infra/Dockerfile -t i2i .
FROM python:3.14.8-slim-bookworm

# Triton compiles its launchers with gcc. KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.14.1 \
    && useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray/project

# The packages change less often than the code, so they are a layer of their own.
COPY --chown=ray pyproject.toml uv.lock README.md LICENSE ./
RUN uv sync --locked --no-dev --no-cache --no-install-project
COPY --chown=ray i2i i2i
COPY --chown=ray pipelines pipelines
RUN uv sync --locked --no-dev --no-cache

ENV PATH=/home/ray/project/.venv/bin:$PATH \
    RAY_USAGE_STATS_ENABLED=0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# KubeRay starts Ray from a login shell, which sets PATH anew.
RUN echo "export PATH=$PATH" >> ~/.profile \
    && python -c "from i2i.storage import weights as w; w.INCEPTION.fetch(); w.DINO.fetch(); w.RESNET.fetch()"
