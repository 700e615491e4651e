#!/usr/bin/env bash
# Usage: dist_run.sh train|test PROCESSES ARGUMENT...
# Reads NNODES, NODE_RANK, MASTER_ADDR and PORT, as mmdet's scripts do.
set -euo pipefail
tools=$(dirname "$0")
python=${PYTHON:-python}
# With no environment active, use the one that `make` built.
if [[ -z ${PYTHON:-}${VIRTUAL_ENV:-}${CONDA_PREFIX:-} && -x $tools/../.venv/bin/python ]]; then
    python=$tools/../.venv/bin/python
fi
exec "$python" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    --nproc_per_node="$2" -- "$tools/$1.py" --launcher pytorch "${@:3}"
