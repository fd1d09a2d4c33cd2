# Two images: `--target api`, which has no torch, and `--target worker`, which has CUDA.
FROM python:3.14-slim-trixie AS base
ENV PATH=/opt/hkd/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    HKD_HOME=/var/lib/hkd/home
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home hkd \
    && install -d -o hkd -g hkd /var/lib/hkd/home /var/lib/hkd/storage

FROM base AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/hkd
WORKDIR /src
COPY constraints.txt .

FROM build AS build-api
COPY . .
RUN pip install -c constraints.txt ".[api]"

FROM build AS build-worker
# Gigabytes that a change to the source should not download again.
RUN pip install -c constraints.txt torch torchvision
COPY . .
RUN pip install -c constraints.txt ".[worker]"

# PyPI's torch brings the CUDA libraries, and the host's container toolkit the driver.
FROM base AS worker
# Triton, which torch uses on a GPU, builds its launchers with a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-worker /opt/hkd /opt/hkd
ENV HF_HOME=/var/lib/hkd/home/huggingface \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /var/lib/hkd
CMD ["hkd", "worker"]

FROM base AS api
COPY --from=build-api /opt/hkd /opt/hkd
USER 10001:10001
WORKDIR /var/lib/hkd
EXPOSE 8000
CMD ["hkd", "serve", "--host", "0.0.0.0", "--port", "8000", "--no-worker"]
