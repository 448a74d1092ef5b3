#!/usr/bin/env bash
# Builds the Dockerfile with no container engine and no image registry, then runs the deployments' tests on its files.
# Needs root, podman and debootstrap. Arguments go to `podman build`.
set -euo pipefail
cd "$(dirname "$0")/.."

base=localhost/qflock-base:forky
image=localhost/qflock:check

import_base() (
  root=$(mktemp -d)
  trap 'rm -rf --one-file-system "$root"' EXIT
  chmod 755 "$root"
  # Debian 14 has Python 3.14. An older debootstrap does not know it by name, so it is given the script for sid.
  debootstrap --variant=minbase --include=ca-certificates,netbase,python3,python3-venv forky "$root" "" sid > /dev/null
  tar -C "$root" -c . | podman import --change ENV=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin - $base
)

if ! podman image exists $base; then import_base; fi
podman build --isolation chroot --build-arg BASE_IMAGE=$base --tag $image "$@" .

QFLOCK_TEST_IMAGE=$(podman image mount $image)
export QFLOCK_TEST_IMAGE
trap 'podman image unmount $image > /dev/null' EXIT
.venv/bin/pytest tests/test_deploy_training.py tests/test_deploy_kuberay.py
