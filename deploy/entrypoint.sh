#!/bin/sh
# Numba reads its cache only from a folder that it can write, so the kernels for this CPU are copied to one.
set -eu
. /opt/treekiln/deploy/cpu-tier.sh
tier=${TREEKILN_CPU_TIER:-$(best_tier)}
use_tier "$tier"
NUMBA_CACHE_DIR=$(mktemp -d)
export NUMBA_CACHE_DIR
cp -R "/opt/treekiln/kernels/$tier/." "$NUMBA_CACHE_DIR"
exec treekiln "$@"
