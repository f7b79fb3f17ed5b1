# Shared by the scripts in this folder: where things are, and how they are installed.
# shellcheck shell=bash

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
DEPS=${POLYBLAS_DEPS:-$ROOT/.deps}
mkdir -p "$DEPS"

# Waits for other scripts' installs. The lock lasts until the calling subshell ends.
lock_installs() {
    exec 9>"$DEPS/.lock"
    flock 9
}

# apt_install PACKAGE...: installs the Debian packages, unless all are there.
apt_install() (
    lock_installs
    local package missing=() sudo=()
    for package in "$@"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || exit 0
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
)

# Puts micromamba on PATH, from its makers' release if the machine has none.
need_micromamba() {
    PATH=$PATH:$DEPS/bin
    command -v micromamba >/dev/null && return 0
    local platform=linux-64
    [[ $(uname -m) == aarch64 ]] && platform=linux-aarch64
    apt_install ca-certificates curl bzip2
    (
        lock_installs
        [[ -x $DEPS/bin/micromamba ]] ||
            curl -fsSL "https://micro.mamba.pm/api/micromamba/$platform/latest" | tar -xj -C "$DEPS" bin/micromamba
    )
}

# Succeeds if the environment $1 was made from the specifications that follow.
is_current() {
    [[ $(cat "$DEPS/$1/.specs" 2>/dev/null) == "${*:2}" ]]
}

# conda_env NAME SPEC...: makes $DEPS/NAME from conda-forge.
conda_env() (
    need_micromamba
    lock_installs
    is_current "$@" && exit 0
    rm -rf "${DEPS:?}/$1"
    micromamba create -y -q -p "$DEPS/$1" -c conda-forge "${@:2}" >&2
    echo "${*:2}" >"$DEPS/$1/.specs"
)

# python_env NAME SPEC...: makes the virtual environment $DEPS/NAME with pip.
python_env() (
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
    lock_installs
    is_current "$@" && exit 0
    python3 -m venv --clear "$DEPS/$1"
    "$DEPS/$1/bin/pip" install -q --disable-pip-version-check "${@:2}" >&2
    echo "${*:2}" >"$DEPS/$1/.specs"
)

# Installs pip's NumPy and SciPy, and sets PIP_PYTHON to their Python.
need_pip_numpy() {
    python_env numpy-pip numpy==2.4.6 scipy==1.17.1 threadpoolctl==3.8.0
    # shellcheck disable=SC2034
    PIP_PYTHON=$DEPS/numpy-pip/bin/python
}

# Prints the folder of the model $1 on Hugging Face, once it has the files that follow.
model_folder() (
    apt_install ca-certificates curl
    lock_installs
    local folder=$DEPS/models/$1 file
    for file in "${@:2}"; do
        [[ -f $folder/$file ]] && continue
        curl -fsSL --retry 3 --create-dirs -o "$folder/$file.part" "https://huggingface.co/$1/resolve/main/$file" || exit
        mv "$folder/$file.part" "$folder/$file"
    done
    echo "$folder"
)

# Makes $1 a bare repository of the working tree, so that changes count before they are committed.
commit_working_tree() {
    local repository=(git --git-dir "$1" --work-tree "$ROOT" -c user.name=ci -c user.email=ci@localhost)
    apt_install git
    rm -rf "$1"
    git init -q --bare "$1"
    "${repository[@]}" add --all
    "${repository[@]}" commit -q -m "The working tree"
}

# Lets candle's `cuda` feature build with no toolkit: its nvcc makes empty kernels.
use_empty_nvcc() {
    export CUDA_HOME=$ROOT/ci/empty-toolkit CUDA_COMPUTE_CAP=90
    PATH=$CUDA_HOME/bin:$PATH
}
