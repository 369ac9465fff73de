name: autopilot
description: Prove what a change does, gate it on autopilot's evidence, or run a workflow unattended

inputs:
  command:
    description: "`verify`, `gate` or `run`"
    default: gate
  base:
    description: For `gate` and `verify`, the branch whose rules apply. `verify` also takes a commit's id
    default: ${{ github.base_ref || github.event.merge_group.base_sha || github.event.before }}
  accept:
    description: For `gate` and `verify`, `true` if a person has accepted the review points
    default: "false"
  goal:
    description: For `run`, what you want done
    default: ""
  run-id:
    description: For `run`. The default stays the same when the job is retried
    default: ci-${{ github.run_id }}
  archive:
    description: For `run`, the file that the run is imported from if it is there, and exported to
    default: ${{ runner.temp }}/autopilot/run.tar
  options:
    description: More options for the command, one argument a line
    default: ""

runs:
  using: composite
  steps:
    - name: Install autopilot
      shell: bash
      run: |
        cargo install --quiet --locked --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/autopilot" --target-dir "$RUNNER_TEMP/autopilot/build"
        echo "$RUNNER_TEMP/autopilot/bin" >> "$GITHUB_PATH"
    - name: autopilot ${{ inputs.command }}
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        BASE: ${{ inputs.base }}
        ACCEPT: ${{ inputs.accept }}
        GOAL: ${{ inputs.goal }}
        RUN_ID: ${{ inputs.run-id }}
        ARCHIVE: ${{ inputs.archive }}
        OPTIONS: ${{ inputs.options }}
      run: |
        options=()
        while IFS= read -r option; do [ -z "$option" ] || options+=("$option"); done <<< "$OPTIONS"
        [ "$ACCEPT" != true ] || options+=(--accept)
        case $COMMAND in
          verify) "$GITHUB_ACTION_PATH/scripts/ci-verify" "$BASE" "${options[@]}" ;;
          gate) "$GITHUB_ACTION_PATH/scripts/ci-gate" "$BASE" "${options[@]}" ;;
          run) "$GITHUB_ACTION_PATH/scripts/ci-run" "$RUN_ID" "$ARCHIVE" "${options[@]}" -- "$GOAL" ;;
          *) echo "command must be verify, gate or run" >&2; exit 2 ;;
        esac
