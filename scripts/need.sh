#!/bin/sh
# Installs a program from the system's packages, unless it is on PATH.
# Usage: need.sh PROGRAM APT_PACKAGE [HOMEBREW_PACKAGE]
set -eu
program=$1 apt=$2 brew=${3:-}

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
echo "Could not install $program with apt-get or Homebrew: install it, and run this again." >&2
exit 1
