#!/usr/bin/env bash
# Usage: export PATH="$(scripts/get-nvcc.sh FOLDER):$PATH"
#
# Installs NVIDIA's compiler wheels in FOLDER, and prints the folder that has nvcc.
set -euo pipefail
toolkit=$(realpath -m "$1")/nvidia/cu13

if [[ ! -x $toolkit/bin/nvcc ]]; then
  python3 -m pip install --quiet --target "$1" 'cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.0.*' >&2
fi
# Wheels cannot hold the links by which nvcc and CMake find the runtime.
ln -sfn lib "$toolkit/lib64"
ln -sf libcudart.so.13 "$toolkit/lib/libcudart.so"
echo "$toolkit/bin"
