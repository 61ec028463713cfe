#!/usr/bin/env bash
# Usage: scripts/check-package.sh [sdist] [git] [folder]
#
# Installs the package as a user would, from each named source, and uses it outside the checkout.
# The default, sdist, builds an sdist and from it a wheel. Each source costs one whole build.
# Needs `make build` first: the environments here borrow that one's torch and transformers.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
python=$(realpath "${VENV:-.venv}")/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

mkdir borrowed
find "$(site_packages "$python")" -mindepth 1 -maxdepth 1 ! -name '*ttnn_ccl*' \
  -exec ln -s -t borrowed {} +

for source in "${@:-sdist}"; do
  case $source in
    sdist)
      "$python" -m build --outdir dist "$root" >build.log 2>&1 || { cat build.log && exit 1; }
      requirement="$(echo dist/*.whl)[llama]"
      ;;
    git) requirement="git+file://$root" ;;
    folder) requirement="${root}[llama]" ;;
    *) echo "Unknown source '$source'; use sdist, git or folder." >&2 && exit 2 ;;
  esac
  "$python" -m venv --clear --without-pip venv
  echo "$scratch/borrowed" >"$(site_packages venv/bin/python)/borrowed.pth"
  venv/bin/python -m pip install --quiet "$requirement"
  venv/bin/python -I "$root/scripts/check_installed.py"
  venv/bin/ttnn-ccl info
  echo "The package installs from: $source"
done
