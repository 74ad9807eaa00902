name: dayfly
description: Preview, run or clean up a dayfly training job. With no command, it only puts `dayfly` on PATH.

inputs:
  command:
    description: A dayfly command, such as preview, run, up, watch, destroy or reap.
  job:
    description: The job's file, or a run's name. preview takes several, one a line, and patterns.
  args:
    description: More arguments, one a line. No shell reads them, so they take no quotes.
  extras:
    description: dayfly's extras to install, between commas or spaces.
    default: aws gcp digitalocean hooks
  working-directory:
    description: Where the command runs.
    default: .
  base:
    description: For preview, the commit to compare with and to take the policy from. It must be fetched.
    default: ${{ github.event.pull_request.base.sha }}
  offline:
    description: For preview, true prices from the catalog with no credentials. A fork always does.
    default: "false"
  comment:
    description: For preview, false writes only the step summary. A fork never comments.
    default: "true"
  token:
    description: For preview, the token that comments.
    default: ${{ github.token }}
  comment-author:
    description: The login that the token posts as, if it is a GitHub App's.

outputs:
  run-id:
    description: The run's id.
    value: ${{ steps.dayfly.outputs.run-id }}
  record:
    description: The URL of the run's record.
    value: ${{ steps.dayfly.outputs.record }}
  status:
    description: The receipt's status.
    value: ${{ steps.teardown.outputs.status || steps.dayfly.outputs.status }}
  reason:
    description: Why the run did not succeed.
    value: ${{ steps.teardown.outputs.reason || steps.dayfly.outputs.reason }}
  cost-usd:
    description: What the run has cost.
    value: ${{ steps.teardown.outputs.cost-usd || steps.dayfly.outputs.cost-usd }}
  metrics:
    description: The job's last metrics, as JSON.
    value: ${{ steps.teardown.outputs.metrics || steps.dayfly.outputs.metrics }}
  leftovers:
    description: How many things may still be billing.
    value: ${{ steps.teardown.outputs.leftovers || steps.dayfly.outputs.leftovers }}
  exit-code:
    description: The command's exit code; empty if it was killed.
    value: ${{ steps.preview.outputs.exit-code || steps.dayfly.outputs.exit-code }}

# Inputs reach a script only through `env`, so none can become shell code.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        update-environment: false

    - id: find
      name: Find dayfly
      shell: bash
      env:
        INPUT_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_SOURCE: ${{ github.action_path }}
        INPUT_EXTRAS: ${{ inputs.extras }}
      run: |
        read -rd '' -a names <<<"${INPUT_EXTRAS//,/ }" || true
        extras=$(IFS=,; echo "${names[*]}")
        if [[ ! $extras =~ ^[a-z,]*$ ]]; then
          echo "error: extras takes names, like: aws hooks" >&2
          exit 2
        fi
        # Never by name: no package index has dayfly. The copy that `dayfly init` makes holds a wheel.
        cd "$INPUT_SOURCE"
        source=$PWD files=(pyproject.toml src/dayfly)
        for wheel in dayfly-*.whl; do
          if [[ -f $wheel ]]; then source=$PWD/$wheel files=("$wheel"); fi
        done
        digest=$({
          echo "$RUNNER_OS $RUNNER_ARCH $INPUT_PYTHON $extras"
          find -L action.yml constraints.txt "${files[@]}" -type f ! -name '*.pyc' -exec sha256sum {} + | sort
        } | sha256sum)
        root=$RUNNER_TEMP/dayfly/${digest:0:32}
        {
          echo "requirement=$source${extras:+[$extras]}"
          echo "key=dayfly-${digest:0:32}"
          echo "root=$root"
          if [[ ! -e $root/installed ]]; then echo "missing=true"; fi
        } >>"$GITHUB_OUTPUT"

    - id: cache
      if: steps.find.outputs.missing
      uses: actions/cache/restore@v5
      with:
        key: ${{ steps.find.outputs.key }}
        path: ${{ steps.find.outputs.root }}

    - name: Install dayfly
      shell: bash
      env:
        INPUT_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_SOURCE: ${{ github.action_path }}
        INPUT_REQUIREMENT: ${{ steps.find.outputs.requirement }}
        INPUT_ROOT: ${{ steps.find.outputs.root }}
        INPUT_IS_NEW: ${{ steps.find.outputs.missing && steps.cache.outputs.cache-hit != 'true' }}
      run: |
        root=$INPUT_ROOT
        if [[ $INPUT_IS_NEW == true ]]; then
          "$INPUT_PYTHON" -Im venv --clear --without-pip "$root/env"
          "$INPUT_PYTHON" -Im pip --python "$root/env/bin/python" install --quiet --disable-pip-version-check \
            --constraint "$INPUT_SOURCE/constraints.txt" "$INPUT_REQUIREMENT"
          # So that the cache holds the engine too. If this fails, a command that needs it tries again.
          DAYFLY_HOME=$root/home "$root/env/bin/dayfly" engine --link "$root/env/bin" &>/dev/null || true
          touch "$root/installed"
        fi
        mkdir -p "$root/path"
        cat >"$root/path/dayfly" <<'END'
        #!/usr/bin/env bash
        # A secret that is not set arrives empty, and must not count as an empty key or passphrase.
        for name in $(compgen -e); do [[ ${!name} ]] || unset "$name"; done
        export DAYFLY_EPHEMERAL=${DAYFLY_EPHEMERAL:-true}
        exec "${0%/*}/../env/bin/dayfly" "$@"
        END
        chmod +x "$root/path/dayfly"
        echo "$root/path" >>"$GITHUB_PATH"

    # Now, and not when the job ends: nothing else has touched it yet, and a job that fails saves it too.
    - if: steps.find.outputs.missing && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        key: ${{ steps.find.outputs.key }}
        path: ${{ steps.find.outputs.root }}

    - id: preview
      name: Preview
      if: inputs.command == 'preview'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_JOB: ${{ inputs.job }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_OFFLINE: >-
          ${{ inputs.offline == 'true' ||
          (github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository) }}
      run: |
        if [[ $GITHUB_EVENT_NAME == pull_request_target ]]; then
          echo "error: pull_request_target would give a fork's files your secrets. Use pull_request." >&2
          exit 2
        fi
        arguments=(--markdown)
        if [[ $INPUT_OFFLINE == true ]]; then arguments+=(--offline); fi
        if [[ $INPUT_BASE ]]; then
          if ! base=$(git rev-parse --quiet --verify --end-of-options "$INPUT_BASE^{commit}"); then
            echo "error: the base commit is not in the checkout. Give actions/checkout fetch-depth: 0." >&2
            exit 2
          fi
          arguments+=(--base "$base")
          # The base's policy files stand in for those of the pull request, which cannot loosen them so.
          policies=':(top,glob,icase)**/dayfly-policy.*'
          if ! git diff --quiet "$base" HEAD -- "$policies"; then
            trap 'git restore --source HEAD --staged --worktree -- "$policies"' EXIT
            git restore --source "$base" --staged --worktree -- "$policies"
          fi
        fi
        while read -r line; do
          if [[ $line ]]; then arguments+=("$line"); fi
        done <<<"$INPUT_ARGS"
        arguments+=(--)
        shopt -s globstar
        IFS=
        while IFS=$' \t' read -r line; do
          # shellcheck disable=SC2206 # a pattern expands, and the empty IFS keeps its spaces
          if [[ -e $line ]]; then arguments+=("$line"); else arguments+=($line); fi
        done <<<"$INPUT_JOB"
        comment=$(mktemp "$RUNNER_TEMP/dayfly-preview.XXXXXX")
        code=0
        dayfly preview "${arguments[@]}" >"$comment" || code=$?
        if [[ -s $comment ]]; then echo "comment=$comment" >>"$GITHUB_OUTPUT"; fi
        exit "$code"

    - name: Comment
      if: >-
        !cancelled() && steps.preview.outputs.comment && inputs.comment == 'true' &&
        github.event.pull_request.head.repo.full_name == github.repository
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        INPUT_FILE: ${{ steps.preview.outputs.comment }}
        INPUT_NUMBER: ${{ github.event.pull_request.number }}
        INPUT_AUTHOR: ${{ inputs.comment-author }}
      run: dayfly comment "$INPUT_FILE" --pull-request "$INPUT_NUMBER" --author "$INPUT_AUTHOR"

    - id: dayfly
      name: Run dayfly
      if: inputs.command != '' && inputs.command != 'preview'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_JOB: ${{ inputs.job }}
        INPUT_ARGS: ${{ inputs.args }}
      run: |
        arguments=("$INPUT_COMMAND")
        case $INPUT_COMMAND in run | up | resume | sweep | bench) arguments+=(--yes) ;; esac
        while read -r line; do
          if [[ $line ]]; then arguments+=("$line"); fi
        done <<<"$INPUT_ARGS"
        if [[ $INPUT_JOB ]]; then arguments+=(-- "${INPUT_JOB%$'\n'}"); fi
        # A cancel signals only the step's first process, so dayfly must become it.
        exec dayfly "${arguments[@]}"

    - id: teardown
      name: Tear down a run whose launcher was killed
      if: always() && steps.dayfly.outputs.record != '' && steps.dayfly.outputs.exit-code == ''
      shell: bash
      env:
        INPUT_RECORD: ${{ steps.dayfly.outputs.record }}
      run: exec dayfly destroy -- "$INPUT_RECORD"
