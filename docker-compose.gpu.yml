# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up -d
x-card: &card
  resources:
    reservations:
      devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

services:
  trainer:
    build: { target: trainer-gpu }
    deploy: *card
  service:
    build: { target: service-gpu }
    deploy: *card
