# Gives the learner an NVIDIA GPU. The other roles keep the smaller CPU image.
#
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  learner:
    image: qflock:cuda
    build:
      context: .
      args:
        BASE_IMAGE: ${QFLOCK_BASE_IMAGE:-python:3.14-slim}
        VARIANT: cuda
    environment:
      DEVICE: cuda # Fail if the GPU is out of reach, rather than train on the CPU.
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
