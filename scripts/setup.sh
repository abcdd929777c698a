# What the other scripts need on a new Debian machine. They source this from the project's root.

LIBRARY_PACKAGES=(gcc g++ make cmake pkg-config libjansson-dev libisal-dev libxxhash-dev)
EXAMPLE_PACKAGES=(libopenblas-dev zlib1g-dev dataset-fashion-mnist)
TEST_PACKAGES=(libcmocka-dev libopenmpi-dev openmpi-bin libmpich-dev mpich locales python3-venv python3-dev git
    chromium tmux man-db clang gcc-aarch64-linux-gnu libc6-dev-arm64-cross dpkg-dev file)

install_packages() {
    local missing=() as_root=() package
    for package in "$@"; do
        dpkg-query -W -f='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian, so see that you have the like of: ${missing[*]}" >&2
        return 0
    fi
    echo "Installing Debian packages: ${missing[*]}"
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

has_nvidia_gpu() {
    [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]]
}

# Where there is a GPU, PyTorch must be a build that can use it.
torch_suits_machine() {
    ! has_nvidia_gpu || "$PYTHON" -c 'import sys, torch; sys.exit(not torch.version.cuda)'
}

# Sets PYTHON to that of an environment with the tests' packages.
prepare_python() {
    local folder=$PWD/build-python
    PYTHON=$folder/bin/python
    cmp -s tests/requirements.txt "$folder/requirements.txt" && torch_suits_machine && return
    echo "Installing PyTorch and the packages of tests/requirements.txt in $folder"
    rm -rf "$folder"
    if command -v micromamba >/dev/null; then
        local torch=pytorch-cpu
        ! has_nvidia_gpu || torch=pytorch-gpu
        micromamba create --yes --quiet --prefix "$folder" --channel conda-forge \
            python=3.11 pip numpy "$torch"
    else
        echo "PyPI's PyTorch takes several GB; with micromamba a much smaller one is used"
        python3 -m venv "$folder"
        "$PYTHON" -m pip install --quiet torch
    fi
    "$PYTHON" -m pip install --quiet --root-user-action=ignore -r tests/requirements.txt
    cp tests/requirements.txt "$folder"
}

install_frameworks() {
    "$PYTHON" -m pip install --quiet --root-user-action=ignore -r tests/requirements-frameworks.txt
}

# Debian has no S3 server, so the tests' comes from conda-forge.
install_bucket_tools() {
    install_packages rclone
    command -v weed >/dev/null || [ -x build-seaweedfs/bin/weed ] && return
    if ! command -v micromamba >/dev/null; then
        echo "Put SeaweedFS's weed in PATH, or micromamba to install it with" >&2
        return 1
    fi
    micromamba create --yes --quiet --prefix "$PWD/build-seaweedfs" --channel conda-forge seaweedfs
}

install_own_package() {
    "$PYTHON" -m pip install --quiet --root-user-action=ignore --no-build-isolation \
        --config-settings=build-dir=build/wheel .
}

# build_tests FOLDER [CMAKE_OPTION...]
build_tests() {
    local nvidia
    nvidia=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/nvidia/cu13/include
    cmake -S . -B "$1" --log-level=WARNING --no-warn-unused-cli -DTRAINHOOKS_TESTS=ON -DTRAINHOOKS_WERROR=ON \
        -DTRAINHOOKS_NVTX=ON -DTRAINHOOKS_NVTX_INCLUDE="$nvidia" -DNVML_INCLUDE="$nvidia" \
        -DPython_EXECUTABLE="$PYTHON" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_RULE_MESSAGES=OFF "${@:2}"
    cmake --build "$1" --parallel "$(nproc)" >"$1/build.log" 2>&1 || { cat "$1/build.log"; return 1; }
}
