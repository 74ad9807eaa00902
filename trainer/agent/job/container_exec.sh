# shellcheck shell=bash
# Runs a command of `dayfly exec` in the job's container. Its input is that of container_init.sh's `control`,
# and the input's end kills the command, which Docker would leave running.
variables=() command=()
while IFS= read -r -d '' entry && [ -n "$entry" ]; do variables+=("$entry"); done
while IFS= read -r -d '' entry || exit 1; [ -n "$entry" ]; do command+=("${entry#.}"); done

exec 3<&0 4>&2 2>/dev/null
set -m
(
    exec 2>&4 3<&- 4>&-
    export "${variables[@]}"
    exec "${command[@]}"
) </dev/null &
job=$!
{
    read -r -n 1 -u 3
    kill -KILL -- "-$job"
} >/dev/null 4>&- &
wait "$job"
code=$?
kill -KILL -- "-$job" "-$!"
exit "$code"
