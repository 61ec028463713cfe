#!/usr/bin/env bash
# Usage: scripts/get-mpi-peers.sh
#
# Makes an environment for each MPI that cannot share one with Open MPI, under build/mpi.
# Prints the value for `ttnn-ccl bench --ranks N --mpi`.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(mpich)
if [ "$(uname -m)" = x86_64 ]; then packages+=(impi-rt); fi

pythons=()
for package in "${packages[@]}"; do
    environment=$PWD/build/mpi/$package
    "${PYTHON:-python3}" -m venv "$environment" >&2
    "$environment/bin/python" -m pip install --quiet "$package" "mpi4py>=4.1" numpy >&2
    pythons+=("$environment/bin/python")
done
(IFS=,; echo "${pythons[*]}")
