# Set-up that the other scripts source. Each step does only what is missing, and says what it does.
#
# NNC_BUILD  the build folder, which also takes everything that is downloaded (default: build)
# NNC_CUDA   "off" for a CPU-only build
# NNC_JOBS   how many compilers and test workers run at once (default: the cores)
# shellcheck shell=bash

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
NNC_BUILD=$(realpath -m "${NNC_BUILD:-$root/build}")
export NNC_BUILD
jobs=${NNC_JOBS:-$(nproc)}
venv=$NNC_BUILD/venv
cd "$root" || exit

say() {
    printf '\n==> %s\n' "$*"
}

stop() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() {
    command -v "$1" > /dev/null
}

apt_get() {
    local sudo=()
    if [ "$(id -u)" != 0 ]; then
        have sudo || stop "this needs root or sudo: apt-get $*"
        sudo=(sudo)
    fi
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@"
}

# One unreachable third-party source fails the update, but need not fail the install.
update_package_lists() {
    [ -n "${lists_updated:-}" ] || apt_get update || true
    lists_updated=yes
}

# Takes PACKAGE, or PACKAGE:COMMAND where that command will do wherever it came from.
install_packages() {
    local wanted missing=()
    for wanted in "$@"; do
        if [[ $wanted == *:* ]]; then
            have "${wanted#*:}" || missing+=("${wanted%:*}")
        elif [ "$(dpkg-query -W -f '${db:Status-Status}' "$wanted" 2> /dev/null)" != installed ]; then
            missing+=("$wanted")
        fi
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! have apt-get; then
        say "Without apt-get, these Debian packages cannot be checked for: ${missing[*]}"
        return
    fi
    say "Installing with apt-get: ${missing[*]}"
    update_package_lists
    apt_get install -y --no-install-recommends "${missing[@]}" > /dev/null
}

# FileCheck's package has LLVM's version in its name.
install_filecheck() {
    if have FileCheck || compgen -G '/usr/bin/FileCheck-*' > /dev/null; then
        return
    fi
    update_package_lists
    install_packages "$(apt-cache depends llvm | awk '/Depends: llvm-[0-9]+$/ { print $2 }')-tools"
}

install_python_tools() {
    cmp -s scripts/requirements.txt "$venv/requirements.txt" && return
    python3 -c 'import ensurepip' 2> /dev/null || install_packages python3-venv
    say "Installing scripts/requirements.txt into $venv"
    python3 -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r scripts/requirements.txt
    cp scripts/requirements.txt "$venv"
}

configure() {
    local generator=()
    [ -f "$NNC_BUILD/CMakeCache.txt" ] || generator=(-G Ninja)
    cmake -S . -B "$NNC_BUILD" "${generator[@]}" --log-level=WARNING "$@" > /dev/null
}

found_nvrtc() {
    [ "$(grep -Ec '^NNC_(NVRTC_LIBRARY|CUDA_INCLUDE_DIR):[A-Z]*=/' "$NNC_BUILD/CMakeCache.txt")" = 2 ]
}

install_nvrtc() {
    say "No CUDA toolkit: installing NVRTC and its headers from conda-forge into $NNC_BUILD/cuda"
    micromamba create --yes --quiet --prefix "$NNC_BUILD/cuda" --override-channels -c conda-forge \
        cuda-version=13.0 cuda-nvrtc-dev cuda-cudart-dev cuda-driver-dev cuda-cccl cuda-cuobjdump ||
        say "micromamba could not install them"
}

# Passes its arguments on to CMake.
configure_build() {
    install_packages gcc:cc libc6-dev binutils:objcopy cmake:cmake ninja-build:ninja flex:flex \
        bison:bison pkg-config:pkg-config check libjansson-dev zlib1g-dev \
        libmd-dev libutf8proc-dev libprotobuf-c-dev protobuf-c-compiler:protoc-c libonnx-dev \
        libpng-dev libturbojpeg0-dev libexif-dev libsndfile1-dev
    if [ "${NNC_CUDA:-}" = off ]; then
        configure -DNNC_CUDA=OFF "$@"
        say "NNC_CUDA=off: building for the CPU only"
        return
    fi
    configure -DNNC_CUDA=ON "$@"
    if ! found_nvrtc && have micromamba; then
        install_nvrtc
        configure -DNNC_CUDA_ROOT="$NNC_BUILD/cuda"
    fi
    if ! found_nvrtc; then
        say "No NVRTC: building for the CPU only, and the CUDA tests will be skipped."
        echo "    For CUDA, install the CUDA toolkit (12 or later) or micromamba, and run this again."
    fi
}

# Older sanitizers crash where the kernel randomises addresses by more than 28 bits, so this starts
# the script again, on its arguments, with that turned off. A container may forbid it.
fix_addresses() {
    local fixed=(setarch "$(uname -m)" --addr-no-randomize)
    if [ -z "${NNC_ADDRESSES_FIXED:-}" ] && "${fixed[@]}" true 2> /dev/null; then
        NNC_ADDRESSES_FIXED=yes exec "${fixed[@]}" "$root/scripts/$(basename "$0")" "$@"
    fi
}

# Takes the targets.
build() {
    say "Building in $NNC_BUILD"
    cmake --build "$NNC_BUILD" --parallel "$jobs" --target "$@"
}
