#!/bin/sh
# Installs a program from the system's packages, unless it is on PATH.
# Usage: need.sh PROGRAM APT_PACKAGE [HOMEBREW_PACKAGE [CONDA_FORGE_PACKAGE]]
set -eu
program=$1 apt=$2 brew=${3:-} conda=${4:-}

has() { command -v "$1" >/dev/null 2>&1; }
say() { echo "$program is missing: installing it with $*"; }

PATH=$PATH:/usr/sbin
has "$program" && exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
if has apt-get && { [ -z "$sudo" ] || has sudo; }; then
    say "${sudo:+sudo }apt-get install $apt"
    if $sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$apt" >/dev/null; then
        exit 0
    fi
fi
if [ -n "$brew" ] && has brew; then
    say "brew install $brew"
    exec brew install "$brew"
fi
for manager in micromamba mamba conda; do
    if [ -n "$conda" ] && has $manager; then
        say "$manager, from conda-forge, into .venv/$brew"
        exec $manager create --yes --quiet --prefix "$PWD/.venv/$brew" --override-channels --channel conda-forge "$conda"
    fi
done
echo "Could not install $program with apt-get, Homebrew or conda: install it, and run this again." >&2
exit 1
