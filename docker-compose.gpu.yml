# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --detach
# Needs the NVIDIA Container Toolkit on the host.
services:
  worker:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
