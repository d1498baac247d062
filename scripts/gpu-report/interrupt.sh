#!/bin/bash
# interrupt.sh METRICS COMMAND...
# Runs a training job, and sends it SIGTERM once its metrics file has a step. Exits with its status.
"${@:2}" &
job=$!
while kill -0 "$job" 2>/dev/null && ! grep -qs '"train"' "$1"; do sleep 0.05; done
kill -TERM "$job" 2>/dev/null
wait "$job"
