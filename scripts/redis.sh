#!/bin/sh
# Gets a Redis of 7.0 or later, or a Valkey, unless PATH has one. It tries the system's packages, then
# Homebrew, then conda-forge, and last builds Valkey. Those two go in FOLDER, whose bin must be on PATH.
# Usage: redis.sh FOLDER
set -eu
folder=$1
oldest_major=7
valkey_tag=7.2.7 valkey_commit=357191acb9a07876d39f98f951843de482586398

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

from_source() (
    has git && has make && has cc || exit
    say "building Valkey $valkey_tag into $folder, which takes a few minutes"
    source=$(mktemp -d)
    trap 'rm -rf "$source"' EXIT
    git -c advice.detachedHead=false clone --quiet --depth 1 --branch $valkey_tag \
        https://github.com/valkey-io/valkey "$source" || exit
    if [ "$(git -C "$source" rev-parse HEAD)" != $valkey_commit ]; then
        echo "Valkey's tag $valkey_tag is not the commit that was expected." >&2
        exit 1
    fi
    # The flags of a make that runs this script are not meant for Valkey's.
    if ! MAKEFLAGS='' make -C "$source/src" -j 2 valkey-server >"$source/build.log" 2>&1; then
        tail "$source/build.log" >&2
        exit 1
    fi
    mkdir -p "$folder/bin" && cp "$source/src/valkey-server" "$folder/bin"
)

PATH=$PATH:$folder/bin
is_on_path && exit 0
for way in from_apt from_homebrew from_conda from_source; do
    $way && is_on_path && exit 0
done
say "install one, or else conda, or git and a C compiler, and run this again." >&2
exit 1
