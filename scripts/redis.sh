#!/bin/sh
# Gets a Redis of 7.0 or later, or a Valkey, unless PATH has one. It tries the system's packages, then
# Homebrew, and then conda-forge, into FOLDER, whose bin must be on PATH.
# Usage: redis.sh FOLDER
set -eu
folder=$1
oldest_major=7

has() { command -v "$1" >/dev/null 2>&1; }
say() { echo "allocator needs Redis $oldest_major.0 or later, or Valkey: $*"; }
is_new_enough() { [ "${1:-0}" -ge $oldest_major ]; }

is_on_path() (
    IFS=:
    for place in $PATH; do
        for program in "$place/redis-server" "$place/valkey-server"; do
            major=$("$program" --version 2>/dev/null | sed -n 's/.* v=\([0-9]*\).*/\1/p')
            is_new_enough "$major" && exit 0
        done
    done
    exit 1
)

from_apt() {
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    has apt-get && has "${sudo:-apt-get}" && $sudo apt-get update -qq || return
    for package in redis-server valkey-server; do
        # A version may begin with an epoch, as in 5:6.0.16-1.
        major=$(LC_ALL=C apt-cache policy $package | sed -n 's/.*Candidate: \([0-9]*:\)\{0,1\}\([0-9]*\).*/\2/p')
        if is_new_enough "$major"; then
            say "running ${sudo:+sudo }apt-get install $package"
            $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $package >/dev/null
            return
        fi
    done
    return 1
}

from_homebrew() {
    has brew && say "running brew install redis" && brew install redis
}

from_conda() {
    for manager in micromamba mamba conda; do
        if has $manager; then
            say "installing it with $manager, from conda-forge, into $folder"
            $manager create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
                "redis-server>=$oldest_major"
            return
        fi
    done
    return 1
}

PATH=$PATH:$folder/bin
is_on_path && exit 0
for way in from_apt from_homebrew from_conda; do
    $way && is_on_path && exit 0
done
say "install one, or else micromamba or conda, and run this again." >&2
exit 1
