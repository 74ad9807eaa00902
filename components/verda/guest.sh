# shellcheck shell=bash disable=SC2154

# Runs guest.py, with the credential on its input. Status 3: this machine cannot use Verda's API.
# Status 4: Verda lists no instance of this attempt.
verda() {
    [ -n "$verda_secret" ] && [ -x /usr/bin/python3 ] || return 3
    printf '%s\n' "$verda_url" "$verda_name" "$verda_client" "$verda_secret" |
        /usr/bin/python3 -I -c "$(verda_program)" "$@"
}

verda_delete() {
    if [ -e "$root/keep" ]; then timeout 30 sync; verda delete keep; else verda delete; fi
}

# Only a delete ends the bill. Powering off stops the job, and tells the launcher to delete.
end_bill() {
    verda_delete
    case $? in
    0) sleep 30 ;; # a machine that is still here has not been deleted, so it asks again
    3) systemctl poweroff && return ;;
    esac
    return 1
}

# The file or the tag is enough, as the disk may be full or the API down. end_bill makes the file a tag.
keep_volume() {
    local status=1
    touch "$root/keep" && status=0
    verda keep && status=0
    return "$status"
}

# A recovery machine has booted from the kept volume.
kept_root() {
    [ -d "${verda_kept:-}" ] && echo "$verda_kept"
}

# Verda evicts without warning.
reclaim_noticed() {
    return 1
}

# A later boot of this disk may be a recovery machine's, or the user's own. So it touches nothing and never powers off:
# it only deletes the instance that it was made for, if that is still there.
verda_boot=$(cat /proc/sys/kernel/random/boot_id)
mkdir -p "$root" && ln -s "$verda_boot" "$root/first-boot" 2>/dev/null
if [ -L "$root/first-boot" ] && [ "$(readlink "$root/first-boot")" != "$verda_boot" ]; then
    until verda_delete; [ $? -ge 3 ]; do sleep 10; done
    echo "dayfly: this disk has booted before, so nothing runs"
    exit 0
fi
