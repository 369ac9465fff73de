name: autopilot
description: Prove what a change does, gate it on autopilot's evidence, or run a workflow unattended

inputs:
  command:
    description: >-
      `verify`, `gate` or `run`. In a merge queue, on a tag and on the default branch, `gate` runs `verify`, because
      evidence is for the tree of one change
    default: gate
  base:
    description: >-
      For `gate` and `verify`, the branch, tag or full commit id to compare with, whose rules apply. The default is the
      branch that a pull request or a merge queue merges into, the commit before a push to the default branch, and
      otherwise the default branch
    default: ""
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
    - name: Download autopilot
      id: download
      shell: bash
      run: |
        "$GITHUB_ACTION_PATH/scripts/ci-install" release "$RUNNER_TEMP/autopilot/bin" >> "$GITHUB_OUTPUT"
        echo "$RUNNER_TEMP/autopilot/bin" >> "$GITHUB_PATH"
    - name: Compute the cache key
      id: sources
      if: steps.download.outputs.released != 'true'
      shell: bash
      run: |
        "$GITHUB_ACTION_PATH/scripts/ci-install" key >> "$GITHUB_OUTPUT"
    - name: Restore an earlier build
      id: cache
      if: steps.download.outputs.released != 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/autopilot/bin
        key: ${{ steps.sources.outputs.key }}
    - name: Build autopilot
      if: steps.download.outputs.released != 'true' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        "$GITHUB_ACTION_PATH/scripts/ci-install" build "$RUNNER_TEMP/autopilot/bin"
    # Saved here and not at the end of the job, so that a job that fails saves it too, and before the change's code runs.
    - name: Save the build
      if: steps.download.outputs.released != 'true' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/autopilot/bin
        key: ${{ steps.sources.outputs.key }}
    - name: autopilot ${{ inputs.command }}
      shell: bash
      env:
        ACTION_COMMAND: ${{ inputs.command }}
        ACTION_BASE: ${{ inputs.base }}
        ACTION_ACCEPT: ${{ inputs.accept }}
        ACTION_GOAL: ${{ inputs.goal }}
        ACTION_RUN_ID: ${{ inputs.run-id }}
        ACTION_ARCHIVE: ${{ inputs.archive }}
        ACTION_OPTIONS: ${{ inputs.options }}
        ACTION_TARGET_BRANCH: ${{ github.event.pull_request.base.ref || github.event.merge_group.base_ref }}
        ACTION_DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        ACTION_BEFORE: ${{ github.event.before }}
      run: |
        "$GITHUB_ACTION_PATH/scripts/ci-action"
