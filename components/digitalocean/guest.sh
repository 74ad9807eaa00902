# shellcheck shell=bash disable=SC2154

# METHOD PATH [JSON]. Prints the answer's status; 000 for none. The token stays out of curl's arguments.
do_api() {
    printf 'header = "Authorization: Bearer %s"\n' "$do_token" |
        curl --config - --silent --max-time 30 --output /dev/null --write-out '%{http_code}' --request "$1" \
            --header 'Content-Type: application/json' ${3:+--data "$3"} "$do_api_url/v2/$2"
}

do_droplet_id() {
    curl --silent --fail --max-time 10 --noproxy '*' \
        "${DAYFLY_METADATA_URL:-http://169.254.169.254}/metadata/v1/id" | grep -Ex '[0-9]+'
}

# NAME FOLDER OPTIONS... Tries each set of options, until the volume appears or the time is up.
do_mount() {
    local device=/dev/disk/by-id/scsi-0DO_Volume_$1 folder=$2 give_up=$((SECONDS + 100)) options
    mkdir -p "$folder" || return 1
    until mountpoint -q "$folder"; do
        [ "$SECONDS" -lt "$give_up" ] || return 1
        for options in "${@:3}"; do
            timeout -k 5 30 mount -o "$options" "$device" "$folder" >&2 && return
        done
        sleep 2
    done
}

do_is_kept() {
    [ -e "$root/keep" ] || [ -e "$root.keep" ]
}

# TAG. Prints a status. A 422 may only mean that the tag is there already.
do_create_tag() {
    local status
    status=$(do_api POST tags "{\"name\": \"$1\"}")
    [ "$status" != 422 ] || status=$(do_api GET "tags/$1")
    echo "$status"
}

# Either file will do, as one of the two disks may be full. The tag is for a Droplet that is taken away.
hold_volume() {
    touch "$root/keep" "$root.keep"
    [[ -z $do_token || $(do_create_tag "$do_saving_tag") == 2?? ]]
}

release_volume() {
    rm -f "$root/keep" "$root.keep"
}

keep_volume() {
    touch "$root/keep" "$root.keep"
    [ -z "$do_token" ] || do_create_tag "$do_keep_tag" >/dev/null
    do_is_kept
}

# DigitalOcean may have mounted the volume elsewhere already, and Linux then refuses a read-only mount.
kept_root() {
    do_mount "$do_kept" "$do_kept_root" ro noatime && echo "$do_kept_root"
}

# ID. Prints the status of the last call.
do_delete() {
    local status
    if do_is_kept; then
        # Without the tag, the launcher would take the volume for what a reclaim has left, and delete it.
        status=$(do_create_tag "$do_keep_tag")
        [[ $status == 2?? ]] || { echo "$status"; return; }
    elif [ -n "$do_volume" ]; then
        status=$(do_api DELETE "droplets/$1/destroy_with_associated_resources/selective" \
            "{\"volumes\": [\"$do_volume\"]}")
        # A passing error must not leave the volume behind. But whatever is wrong with it, the GPU must go.
        [[ $status != 2?? && ($status == 40[0-4] || $do_tries -gt 6) ]] || { echo "$status"; return; }
    fi
    do_api DELETE "droplets/$1"
}

# Only a delete ends a Droplet's bill. Powering off stops the job, and tells the launcher to delete.
end_bill() {
    local id status=403
    ! do_is_kept || timeout 30 sync # a delete cuts the power
    if [ -n "$do_token" ]; then
        id=$(do_droplet_id) || return 1
        do_tries=$((${do_tries:-0} + 1))
        status=$(do_delete "$id")
        echo "dayfly: DigitalOcean answered the delete with $status" >&2
    fi
    case $status in
    401 | 403 | 404) systemctl poweroff && return ;;
    2??) sleep 30 ;; # a machine that is still here has not been deleted, so it asks again
    esac
    return 1
}

# DigitalOcean announces a reclaim by email.
reclaim_noticed() {
    return 1
}

prepare_machine() {
    if [ -n "$do_ssh_key" ] && ! grep -qsF "$do_ssh_key" /root/.ssh/authorized_keys; then
        mkdir -p /root/.ssh && printf '\n%s\n' "$do_ssh_key" >>/root/.ssh/authorized_keys
    fi
    [ -n "$do_volume" ] || return 0
    mountpoint -q "$root" || return 1
    do_has_room / || do_move_caches "$(scratch_dir || echo "$root")/dayfly-moved"
}

# FOLDER. Whether its disk is about as large as the volume, which has the size that the job asked for.
do_has_room() {
    local sizes
    mapfile -t sizes < <(df --output=size "$1" "$root")
    [ "$((sizes[1] * 10))" -ge "$((sizes[2] * 9))" ]
}

# FOLDER. Models, packages and images would fill the boot disk. With mounts, no tool needs a setting.
do_move_caches() {
    local folder unit units=()
    for unit in docker.socket docker.service containerd.service; do
        # One that is enabled may be about to start.
        if systemctl -q is-active "$unit" || systemctl -q is-enabled "$unit" 2>/dev/null; then units+=("$unit"); fi
    done
    [ "${#units[@]}" = 0 ] || systemctl stop "${units[@]}"
    for folder in /root/.cache /var/lib/docker /var/lib/containerd; do
        mountpoint -q "$folder" && continue
        mkdir -p "$folder" "$1$folder" && cp -a "$folder/." "$1$folder" && mount --bind "$1$folder" "$folder" ||
            echo "dayfly: could not move $folder off the boot disk"
    done
    [ "${#units[@]}" = 0 ] || systemctl start --no-block "${units[@]}" || true
}

# The larger plans have an NVMe disk, formatted but not mounted, and the others only their boot disk. Both
# are faster than the volume, but neither will do for a job that has asked for more room.
scratch_dir() {
    local disk=/mnt/dayfly-scratch
    mkdir -p "$disk" || return 1
    mountpoint -q "$disk" || mount -L DOSCRATCH "$disk" >&2
    do_has_room "$disk" && echo "$disk"
}

# The volume takes the place of the root folder, so this comes before the deadline is armed and must not hang.
if [ -n "$do_volume" ]; then
    do_mount "$do_name" "$root" discard,noatime && chmod 700 "$root"
else
    unset -f hold_volume keep_volume
fi
