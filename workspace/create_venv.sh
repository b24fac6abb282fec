#!/bin/sh
# Usage: create_venv.sh VENV PYTHON_CANDIDATE...
# Makes VENV a virtual environment of the Python version in .python-version. `make install` runs it.
set -eu

# `make lock` updates this version.
uv_requirement=uv==0.14.1
version=$(cat .python-version)
venv=$1
shift

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# Arguments: an interpreter, and a module that it must have.
has_version() {
  "$1" -c "import sys, $2; sys.exit(not sys.version.startswith('$version.'))" 2>/dev/null
}

download_with_conda() {
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return
  echo "Python $version was not found. Downloading it from conda-forge into .python/." >&2
  "$conda" create --yes --quiet --prefix "$PWD/.python/cpython-$version.conda" \
    --override-channels --channel conda-forge "python-gil=$version"
}

# Any Python 3 can install uv, which downloads a standalone build.
download_with_uv() {
  for candidate in "$@"; do
    if "$candidate" -m venv --clear .python/uv >/dev/null 2>&1; then
      echo "Python $version was not found. Downloading it with uv into .python/." >&2
      .python/uv/bin/python -m pip install --quiet "$uv_requirement" &&
        .python/uv/bin/uv python install --no-bin --install-dir .python "$version"
      return
    fi
  done
  return 1
}

# An offline kit has wheels/, and makes no network request.
download_python() {
  [ ! -d wheels ] && { download_with_conda || download_with_uv "$@"; }
}

find_python() {
  for candidate in "$@" .python/cpython-"$version".*/bin/python3; do
    if has_version "$candidate" ensurepip; then
      python=$candidate
      return
    fi
  done
  return 1
}

has_version "$venv/bin/python" pip && exit

clear_option=
if [ -e "$venv/pyvenv.cfg" ] && ! has_version "$venv/bin/python" sys; then
  # The stamp file shows that `make install` created it.
  ls "$venv"/.ready* >/dev/null 2>&1 ||
    fail "$venv is not an environment of Python $version. Delete it, or set VENV to a new directory."
  clear_option=--clear
fi

find_python "$@" || { download_python "$@" && find_python; } ||
  fail "neurofed needs Python $version with its venv module. None of these is suitable: $*" \
    "Install it from your distribution, python.org or conda-forge. If it is not on PATH, name it:" \
    "  make install PYTHON=/path/to/python$version"

[ -z "$clear_option" ] || echo "Replacing $venv, which has another version of Python."
"$python" -m venv $clear_option "$venv"
