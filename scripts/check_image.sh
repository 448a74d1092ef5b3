#!/usr/bin/env bash
# Builds the Dockerfile as localhost/qflock:check, with no container engine and no image registry.
# Needs root, podman and debootstrap. Arguments go to `podman build`.
set -euo pipefail
cd "$(dirname "$0")/.."

base=localhost/qflock-base:bookworm
if ! podman image exists $base; then
  root=$(mktemp -d)
  trap 'rm -rf --one-file-system "$root"' EXIT
  chmod 755 "$root"
  debootstrap --variant=minbase --include=ca-certificates,python3,python3-venv bookworm "$root" > /dev/null
  tar -C "$root" -c . | podman import --change ENV=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin - $base
fi
podman build --isolation chroot --build-arg BASE_IMAGE=$base --tag localhost/qflock:check "$@" .
