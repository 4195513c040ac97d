# Installs what rowmap is tested and compared with. Source it from the repository's root.

[ -x .venv/bin/pip ] || python3 -m venv .venv
.venv/bin/pip install --quiet uv

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
as_root apt-get update -qq

apt_install() {
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "$@" > /dev/null
}

# Installs packages in target/NAME, for a peer that cannot share an environment with the rest.
own_environment() {
  [ -x "target/$1/bin/python" ] || python3 -m venv "target/$1"
  .venv/bin/uv pip install --quiet --python "target/$1" "${@:2}"
}

# Installs conda-forge's packages in target/NAME.
conda_environment() {
  micromamba create --quiet --yes --prefix "$PWD/target/$1" --override-channels -c conda-forge "${@:2}"
}

install_mxnet() {
  apt_install libquadmath0 libgomp1
  own_environment mxnet 'mxnet==1.9.1' 'numpy<1.24' 'opencv-python-headless<4.10'
  export ROWMAP_MXNET_PYTHON=$PWD/target/mxnet/bin/python
}

# Installs the servers that the tests of object stores start. It needs micromamba and npm.
install_object_stores() {
  [ -x target/minio/bin/minio ] || conda_environment minio minio-server
  [ -x target/azurite/node_modules/.bin/azurite-blob ] ||
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix target/azurite azurite@3.35.0
}
