name: netjail
description: Run a step, or a whole job, so that it reaches only the hosts that a policy allows.

inputs:
  run:
    description: The step's bash script. Give this or jail.
  jail:
    description: >-
      start makes a jail for the later steps whose shell is netjail-step. stop ends it and reports.
  fail-on-block:
    description: Whether a refusal fails the step, or the one that stops the jail.
    default: "true"
  policy:
    description: A policy file. With no policy, rule or preset there is no network.
  ceiling:
    description: A second policy file, which the first can narrow and never widen.
  labels:
    description: KEY=VALUE pairs for every line of the log, separated by spaces or lines.
  allow:
    description: More rules, separated by spaces or lines.
  presets:
    description: Presets, separated by spaces or lines.
  mode:
    description: enforce or audit. The default is the policy's own.
  working-directory:
    description: Where the script runs, and what the paths of the policy and the ceiling are relative to.
    default: .

outputs:
  log:
    description: The path of the log, in JSON Lines.
    value: ${{ steps.jail.outputs.log }}

runs:
  using: composite
  steps:
    - name: Install netjail
      id: install
      if: inputs.jail != 'stop'
      shell: bash
      run: |
        sudo apt-get update -qq
        sudo apt-get install -qq --no-install-recommends python3-venv python3-nftables libseccomp2

        umask 022
        prefix=$(mktemp -d /tmp/netjail-XXXXXXXX)
        chmod 755 "$prefix"
        /usr/bin/python3 -I -m venv "$prefix" # -I, or a venv.py in the checkout would run
        "$prefix/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH"
        cat >"$prefix/apparmor" <<PROFILE
        abi <abi/4.0>,
        include <tunables/global>
        profile netjail-action "$prefix/bin/netjail" flags=(unconfined) {
          userns,
        }
        PROFILE
        mkdir "$prefix/steps"
        cp "$GITHUB_ACTION_PATH/scripts/ci-wrap" "$prefix/bin"
        # -p, or bash would read BASH_ENV, which may name a file that a step has written.
        printf '#!/bin/bash -p\nexec /bin/bash -p %s --step "$@"\n' "$prefix/bin/ci-wrap" \
          >"$prefix/steps/netjail-step"
        chmod 755 "$prefix/steps/netjail-step"
        # The report runs outside the jail, so the step must not be able to rewrite netjail.
        sudo chown -hR root:root "$prefix"

        if [[ $(sysctl -ne kernel.apparmor_restrict_unprivileged_userns) == 1 ]]; then
          sudo apparmor_parser --replace --skip-cache "$prefix/apparmor"
        fi
        echo "prefix=$prefix" >>"$GITHUB_OUTPUT"

    - name: Use the jail
      id: jail
      shell: /bin/bash --noprofile --norc -peo pipefail {0} # a step may have planted one on PATH
      working-directory: ${{ inputs.working-directory }}
      env:
        STEP_PREFIX: ${{ steps.install.outputs.prefix }}
        STEP_SCRIPT: ${{ inputs.run }}
        STEP_JAIL: ${{ inputs.jail }}
        STEP_FAIL_ON_BLOCK: ${{ inputs.fail-on-block }}
        STEP_POLICY: ${{ inputs.policy }}
        STEP_CEILING: ${{ inputs.ceiling }}
        STEP_LABELS: ${{ inputs.labels }}
        STEP_ALLOW: ${{ inputs.allow }}
        STEP_PRESETS: ${{ inputs.presets }}
        STEP_MODE: ${{ inputs.mode }}
      run: |
        refuse() { echo "netjail: $*" >&2 && exit 125; }
        set -f
        options=(${STEP_POLICY:+"--policy=$STEP_POLICY"} ${STEP_MODE:+"--mode=$STEP_MODE"})
        options+=(${STEP_CEILING:+"--ceiling=$STEP_CEILING"})
        for label in $STEP_LABELS; do options+=("--label=$label"); done
        # A rule is one word, or the long form in braces, as netjail's own hints print it.
        next_rule='^[[:space:]]*([{]("[^"]*"|[^"}])*[}]|[^[:space:]]+)(.*)'
        while [[ $STEP_ALLOW =~ $next_rule ]]; do
          options+=("--allow=${BASH_REMATCH[1]}")
          STEP_ALLOW=${BASH_REMATCH[3]}
        done
        for preset in $STEP_PRESETS; do options+=("--preset=$preset"); done
        case ${STEP_FAIL_ON_BLOCK,,} in
        true) ;;
        false) options+=(--no-fail-on-block) ;;
        *) refuse "the input fail-on-block must be true or false" ;;
        esac

        [[ -z $STEP_JAIL || -z $STEP_SCRIPT ]] || refuse "give the input run or jail, not both"
        case $STEP_JAIL in
        "")
          [[ $STEP_SCRIPT ]] || refuse "the input run is missing" # an empty script would pass
          NETJAIL=$STEP_PREFIX/bin/netjail exec "$GITHUB_ACTION_PATH/scripts/ci-wrap" \
            "${options[@]}" -- bash --noprofile --norc -eo pipefail -c -- "$STEP_SCRIPT"
          ;;
        start)
          NETJAIL=$STEP_PREFIX/bin/netjail "$GITHUB_ACTION_PATH/scripts/ci-wrap" --start "${options[@]}"
          echo "$STEP_PREFIX/steps" >>"$GITHUB_PATH"
          ;;
        stop)
          ((${#options[@]} == 0)) || refuse "give the other inputs to the step that starts the jail"
          [[ ${NETJAIL_JAIL-} ]] || refuse "no jail was started; start one in an earlier step"
          PATH=/usr/bin:/bin exec /bin/bash -p "${NETJAIL%/*}/ci-wrap" --stop
          ;;
        *) refuse "the input jail must be start or stop" ;;
        esac
