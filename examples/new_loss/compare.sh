#!/bin/sh
# Trains HL-Gauss and the squared loss on CartPole, and reports on both. Run it from this folder.
set -e
qflock sweep CartPole-v1 --grid 'loss=[squared, "hl_gauss:HLGauss"]' \
    --steps "${STEPS:-50000}" --seeds "${SEEDS:-10}" --out runs/losses "$@"
qflock report runs/losses --out runs/report
