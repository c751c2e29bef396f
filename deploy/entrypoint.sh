#!/bin/sh
# Numba reads its cache only from a folder that it can write, so the kernels for this CPU are copied to one.
set -eu
# shellcheck source=cpu-tier.sh
. /opt/treekiln/deploy/cpu-tier.sh
tier=${TREEKILN_CPU_TIER:-$(best_tier)}
use_tier "$tier"
# A pod's /dev/shm is small and outlives its containers, so a restart must reuse the folder.
NUMBA_CACHE_DIR=${TMPDIR:-/tmp}/treekiln-kernels-$(uname -n)
export NUMBA_CACHE_DIR
cp -R "/opt/treekiln/kernels/$tier/." "$NUMBA_CACHE_DIR"
exec treekiln "$@"
