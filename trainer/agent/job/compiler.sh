# shellcheck shell=bash
# Sees to it that Triton can build its C extension for the job's Python, or else leaves the file $missing.
# It never fails, since many jobs compile nothing. An image need have no program but bash.
python=$1 missing=$2 may_install=$3

read -r version include < <(
    "$python" -c 'import sysconfig as s; print(s.get_python_version(), s.get_paths("posix_prefix")["include"])' 2>/dev/null
)

# Triton looks for the compiler in this order.
compiles() {
    local compiler=${CC:-$(command -v gcc || command -v clang)} header=${include:+Python.h}
    # shellcheck disable=SC2086 # as in `CC="ccache gcc"`
    [ -n "$compiler" ] && $compiler -fsyntax-only "-I${include:-.}" -x c - <<<"#include <${header:-stdlib.h}>" 2>/dev/null
}

lacks_headers() {
    [ -n "$include" ] && [ ! -e "$include/Python.h" ]
}

# With C++, which torch.compile needs for what it runs on the CPU.
install_compiler() {
    if command -v apt-get >/dev/null; then
        local apt=(apt-get -qq -o Acquire::Retries=2 -o Acquire::http::Timeout=20 -o DPkg::Lock::Timeout=300)
        export DEBIAN_FRONTEND=noninteractive PATH=$PATH:/usr/sbin:/sbin # dpkg needs ldconfig
        "${apt[@]}" update # one dead source must not hide the others
        apt+=(-o Dpkg::Options::=--force-confold install --no-install-recommends)
        "${apt[@]}" g++ gcc libc6-dev && lacks_headers && "${apt[@]}" "libpython$version-dev"
    elif rpm=$(command -v dnf || command -v microdnf || command -v yum); then
        "$rpm" -y install gcc gcc-c++ && lacks_headers &&
            { "$rpm" -y install "python$version-devel" || "$rpm" -y install python3-devel; }
    fi
}

compiles && exit
if [ "$may_install" = yes ]; then
    echo "dayfly: installing a C compiler"
    said=$(install_compiler 2>&1)
    compiles && exit
    [ -z "$said" ] || echo "${said##*$'\n'}"
fi
: >"$missing"
echo "dayfly: there is no C compiler with Python's headers here, so Triton and torch.compile cannot work"
