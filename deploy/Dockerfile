# One image for the service, the scheduler and the workers, so that their versions agree.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY sketchcore sketchcore
COPY workers workers
COPY service service
RUN python -m venv /opt/sketchcore \
    && /opt/sketchcore/bin/pip install --no-cache-dir ".[delta,excel,iceberg,postgresql]"

FROM python:3.11-slim
# LightGBM's wheel does not bring its own OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/sketchcore /opt/sketchcore
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home sketchcore \
    && install -d -o 10001 -m 700 /var/lib/sketchcore /var/lib/state
USER 10001
WORKDIR /home/sketchcore
ENV PATH=/opt/sketchcore/bin:$PATH NUMBA_CACHE_DIR=/home/sketchcore/.numba PYTHONUNBUFFERED=1
CMD ["sketchcore", "--help"]
