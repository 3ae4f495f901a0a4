#!/usr/bin/env bash
# Runs the thread pool under ThreadSanitizer.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p build
"${CC:-gcc}" -O1 -g -fsanitize=thread -pthread -I minirt/_kernels/executor tests/_kernels/pool_stress.c -o build/pool_stress

# Older sanitizers cannot start where Linux randomises many bits of an address. A container may forbid the remedy.
fixed_addresses=(setarch "$(uname -m)" -R)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=(env)
TSAN_OPTIONS=halt_on_error=1 "${fixed_addresses[@]}" build/pool_stress
