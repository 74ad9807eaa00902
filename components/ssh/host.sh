# shellcheck shell=bash disable=SC2154
# Runs on the host. The launcher sets $folder, $identity and a function's own variables, then calls `answer`.
# A machine is the folder $root, which holds the file `marks`, and the processes that carry its path.

say() {
    printf '\ndayfly-says %s %s\n' "$1" "$(printf %s "${2:-}" | base64 | tr -d '\n')"
}

fail() {
    say error "$1"
    say hint "${2:-}"
    exit 1
}

answer() {
    local here
    [ "$(uname -s)" = Linux ] || fail "it does not run Linux" "Choose a Linux host."
    here=$({ grep . /etc/machine-id 2>/dev/null || uname -n; echo "$UID"; } | sha256sum) || exit
    here=${here:0:12}
    [ "${identity:-$here}" = "$here" ] ||
        fail "this is not the host and user that the run was launched on" "Check your ssh config."
    case $folder in
        /*) ;;
        "~" | \~/*) folder=$HOME${folder:1} ;;
        *) folder=$HOME/$folder ;;
    esac
    cd -- "$folder" 2>/dev/null && [ -r . ] ||
        fail "cannot open the folder $folder" "Create or mount it, or set \`options.ssh.folder\`."
    folder=$PWD root=${PWD%/}/${name:-}
    say began
    "$1" && say "done"
}

describe() {
    local tool missing=()
    for tool in curl tar gzip setsid timeout find grep awk; do
        command -v "$tool" >/dev/null || missing+=("$tool")
    done
    say missing "${missing[*]}"
    say identity "$here"
    say folder "$folder"
    say processor "$(uname -m)"
    say python "${DAYFLY_AGENT_PYTHON:-}"
    say free_kb "$(df -Pk . | awk 'NR == 2 { print $4 }')"
    [ ! -w . ] || say writable
    local gpus
    gpus=$(timeout 60 nvidia-smi --query-gpu=name --format=csv,noheader 2>/dev/null) || gpus=
    say gpus "$gpus"
}

make_folder() {
    umask 077
    mkdir -- "$root" && printf %s "$marks" >"$root/marks" || return
    [ -z "$kept" ] || printf %s "$kept" >"$root/reads"
}

write_script() {
    umask 077
    is_ours && printf %s "$script" >"$root/startup.sh"
}

remove_script() {
    ! is_ours || rm -f -- "$root/startup.sh" "$root/boot.json"
}

start() {
    cd -- "$root" && [ -s startup.sh ] || return
    cat /proc/sys/kernel/random/boot_id >boot_id || return
    unset "${!SSH_@}"
    # Without job control a background command leads no group, so setsid keeps its pid.
    DAYFLY_SSH_MACHINE=$root setsid bash startup.sh </dev/null >>console.log 2>&1 &
    until is_marked $! "$root" || ! kill -0 $! 2>/dev/null; do sleep 0.05; done
    echo $! >pid && say pid $!
}

look() {
    local pid file
    if ! is_ours; then
        # Someone deleted the folder under a live machine, or a create or a removal was cut short.
        if [ -n "$(processes)" ] || is_empty; then say remains; fi
        return 0
    fi
    say remains
    [ ! -e "$root/keep" ] || say keep
    pid=$(cat "$root/pid" 2>/dev/null) || return 0
    say pid "$pid"
    ! is_marked "$pid" "$root" || say running
    for file in pid alive; do
        [ ! -e "$root/$file" ] || say "${file}_at" "$(stat -c %Y "$root/$file")"
    done
    for file in reclaimed overdue ended; do
        [ ! -e "$root/$file" ] || say "$file"
    done
    [ -e "$root/keep" ] || [ ! -e "$root/$manifest" ] || say manifest "$(cat "$root/$manifest")"
    [ "$(cat "$root/boot_id")" = "$(cat /proc/sys/kernel/random/boot_id)" ] || say rebooted
    say console "$(tail -c 1000 "$root/console.log" | tr -d '\0')"
    say now "$(date +%s)"
}

survey() {
    for root in "${folder%/}"/dayfly-*; do
        if is_ours && [ -O "$root" ]; then say "${root##*/}" "$(cat "$root/marks")"; fi
    done
}

keep() {
    # On a full disk the file stays empty, but it counts all the same.
    ! is_ours || printf %s "$run_id" >"$root/keep" || [ -e "$root/keep" ]
}

stop() {
    local pids
    while :; do
        pids=$(processes) || fail "cannot list its processes"
        [ -n "$pids" ] || return 0
        [ "$SECONDS" -lt 30 ] || fail "these processes of the machine do not end: ${pids//$'\n'/ }"
        # shellcheck disable=SC2086
        kill -KILL $pids 2>/dev/null
        sleep 0.05
    done
}

remove() {
    stop
    if is_ours; then
        if [ -e "$root/keep" ] && [ -z "$discard" ]; then
            remove_script
            return
        fi
        ! is_being_read || fail "a recovery machine is reading $root" "Wait for \`dayfly recover\` to end."
        # The job's folders lie beside the machine's, under a name that the next attempt needs.
        if [ "$(cat "$root/job/machine" 2>/dev/null)" = "$name" ]; then
            mv -T -- "$(readlink "$root/job")" "$root/job.removed" || return
        fi
        # rm would empty a bind mount, or any mount that it is given by name.
        ! cut -d ' ' -f 5 /proc/self/mountinfo | grep -qF "/$name/" ||
            fail "something is mounted inside $root" "Unmount it, and try again."
        # A job may leave folders that it made read-only. `marks` goes last, so that leftovers are found.
        find "$root" -xdev -type d ! -perm -u=rwx -exec chmod u+rwx {} \;
        find "$root" -mindepth 1 -maxdepth 1 ! -name marks -exec rm -rf --one-file-system -- {} + ||
            [ ! -e "$root" ] || return
        rm -f -- "$root/marks"
    fi
    ! is_empty || rmdir -- "$root" || [ ! -e "$root" ]
}

# Only the record tells whether the outputs of a job that has ended were stored.
remove_unless_saving() {
    [ -e "$root/$manifest" ] || remove
}

is_ours() {
    [ ! -L "$root" ] && [ -f "$root/marks" ]
}

is_empty() {
    [ -n "$(find "$root" -maxdepth 0 -type d -empty 2>/dev/null)" ]
}

is_being_read() {
    local other
    for other in "${folder%/}"/dayfly-*; do
        [ "$(cat "$other/reads" 2>/dev/null)" = "$name" ] && is_marked "$(cat "$other/pid")" "$other" && return
    done
    return 1
}

# The variable also tells our process from a later one with the same id.
is_marked() {
    grep -qsxzF "DAYFLY_SSH_MACHINE=$2" "/proc/$1/environ"
}

# Those with the variable, and their descendants, which may have dropped it.
processes() {
    local marked
    marked=$(grep -lsxzF "DAYFLY_SSH_MACHINE=$root" /proc/[0-9]*/environ | cut -d/ -f3)
    [ -n "$marked" ] || return 0
    grep -s '^PPid:' /proc/[0-9]*/status | awk -F '[/\t]' -v marked="${marked//$'\n'/ }" '
        { parent[$3] = $NF }
        END {
            for (n = split(marked, list, " "); n; n--) ours[list[n]] = 1
            for (pid in parent) {
                for (up = pid; up in parent && !(up in ours) && steps[pid]++ < 1000; ) up = parent[up]
                if (up in ours) print pid
            }
        }'
}
