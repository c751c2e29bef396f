# The instruction sets that the image's kernels are compiled for. Sourced by bake.sh and the entry point.

all_tiers() {
    if [ "$(uname -m)" = x86_64 ]; then echo generic x86-64-v3 x86-64-v4 vbmi; else echo generic; fi
}

has_flags() {
    for flag; do grep -qw -m1 "$flag" /proc/cpuinfo || return 1; done
}

best_tier() {
    if ! has_flags avx2 bmi1 bmi2 f16c fma abm movbe; then echo generic
    elif ! has_flags avx512f avx512bw avx512cd avx512dq avx512vl; then echo x86-64-v3
    elif ! has_flags avx512vbmi; then echo x86-64-v4
    else echo vbmi
    fi
}

# Without a list of features, Numba would add those of the CPU at hand.
use_tier() {
    case "$1" in
        vbmi) export NUMBA_CPU_NAME=x86-64-v4 NUMBA_CPU_FEATURES=+avx512vbmi,-prefer-256-bit ;;
        *) export NUMBA_CPU_NAME="$1" NUMBA_CPU_FEATURES= ;;
    esac
}
