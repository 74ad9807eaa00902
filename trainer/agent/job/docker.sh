# shellcheck shell=bash
# Gets Docker running, pulls the image, and passes the remaining arguments to `docker create`.
set -euo pipefail
vendor=$1 image=$2
shift 2

with_retries() {
    for pause in 2 5 15; do
        "$@" && return
        sleep "$pause"
    done
    "$@"
}

apt_install() {
    apt-get -qq update || true # one dead source must not hide the others
    # A new machine's own upgrade may hold the lock.
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold \
        install --no-install-recommends "$1" >/dev/null
}

need() {
    command -v "$1" >/dev/null && return
    echo "dayfly: installing $2"
    if ! with_retries apt_install "$2"; then
        echo "dayfly: could not install $2. Choose a host image that has it, or run without \`image\`."
        exit 1
    fi
    # Docker looks for the hook only when it starts.
    [ "$1" = docker ] || systemctl try-restart docker.service 2>/dev/null || true
}

[ "$vendor" != nvidia ] || need nvidia-container-runtime-hook nvidia-container-toolkit
need docker docker.io

# At shutdown, Docker then outlasts the job's time to save. The unit itself must not wait for Docker at boot.
mkdir -p /run/systemd/system/docker.service.d
printf '[Unit]\nBefore=dayfly.service\n' >/run/systemd/system/docker.service.d/dayfly.conf
systemctl daemon-reload
systemctl start docker.service

if [ -n "${DOCKER_AUTH_CONFIG:-}" ]; then
    DOCKER_CONFIG=$(mktemp -d /run/dayfly-docker.XXXXXX)
    export DOCKER_CONFIG
    trap 'rm -r "$DOCKER_CONFIG"' EXIT
    printf %s "$DOCKER_AUTH_CONFIG" >"$DOCKER_CONFIG/config.json"
fi
echo "dayfly: pulling $image"
docker image inspect "$image" >/dev/null 2>&1 || with_retries docker pull --quiet "$image" >/dev/null
docker create "$@" >/dev/null
