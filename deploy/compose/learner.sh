# Runs the job $JOB, a settings file in the working directory or else a Gymnasium id, in a run directory of its own.
set -eu

name=${JOB%.yaml}
target=$JOB
if [ -f "$name.yaml" ]; then
  target=$name.yaml
fi

exec qflock serve learner "$target" --out "/runs/${RUN:-$name}" ${DEVICE:+--set "device=$DEVICE"} "$@"
