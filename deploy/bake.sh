#!/bin/sh
# Compile the kernels for every tier. Only the generic ones are run, so the builder's own CPU does not matter.
set -eu
cd /opt/treekiln/deploy
. ./cpu-tier.sh
signatures=$(mktemp)
use_tier generic
NUMBA_CACHE_DIR=/opt/treekiln/kernels/generic python bake_kernels.py record "$signatures"
children=
for tier in $(all_tiers); do
    use_tier "$tier"
    NUMBA_CACHE_DIR="/opt/treekiln/kernels/$tier" python bake_kernels.py compile "$signatures" &
    children="$children $!"
done
for child in $children; do wait "$child"; done
chmod -R a+rX /opt/treekiln/kernels
