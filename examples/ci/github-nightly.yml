# Copy to .github/workflows/, and put the repository that you get autopilot from in place of OWNER/autopilot.
# Put a release's tag or commit in place of `main`, and the job downloads autopilot. Any other ref is built and cached.
#
# It needs two secrets: ANTHROPIC_API_KEY, and AUTOPILOT_GITHUB_TOKEN, a fine-grained personal access token for this
# repository alone, with write access to "Contents" and "Pull requests". The job's own GITHUB_TOKEN won't do. By default
# it may not open a pull request, and where it may, your checks don't start on that pull request by themselves.
#
# The built-in workflow `fix-issue` opens the pull request. To use your own autopilot.toml, remove `--workflow` below and
# give the file a `[pull_request]` table. A phase with `publish = true` only commits, and the commit ends with the job.
name: nightly
on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-latest
    # A run that is cut off here can't be resumed. The budget, or a shorter `limits.timeout`, should stop it first.
    timeout-minutes: 300
    steps:
      - name: Check the tokens before any money is spent
        env:
          GH_TOKEN: ${{ secrets.AUTOPILOT_GITHUB_TOKEN }}
          HAS_API_KEY: ${{ secrets.ANTHROPIC_API_KEY != '' }}
        run: |
          fail() { echo "::error title=autopilot::$1"; exit 1; }
          where="under Settings > Secrets and variables > Actions"
          cure="Create a fine-grained personal access token with write access to this repository's Contents and Pull requests, and save it as the secret AUTOPILOT_GITHUB_TOKEN $where."
          [ "$HAS_API_KEY" = true ] || fail "The secret ANTHROPIC_API_KEY is not set. Add it $where."
          [ -n "$GH_TOKEN" ] || fail "The run would have no token to open its pull request with. $cure"
          # An empty request creates nothing. GitHub answers 422 if the token would have been allowed to create it.
          for endpoint in git/refs pulls; do
            status=$(curl --silent --show-error --retry 2 --output /dev/null --write-out '%{http_code}' --data '{}' \
              --header @- "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/$endpoint" <<< "Authorization: Bearer $GH_TOKEN")
            case $status in
              401 | 403 | 404) fail "AUTOPILOT_GITHUB_TOKEN has expired or lacks access: GitHub answered $status for $endpoint. $cure" ;;
            esac
          done
      - uses: actions/checkout@v4
        with:
          # git pushes the run's branch with this token.
          token: ${{ secrets.AUTOPILOT_GITHUB_TOKEN }}
      - name: Name the author of the commit
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
      # Install what your tests need here. It must go into ignored paths, or outside the checkout.
      - run: npm install -g @anthropic-ai/claude-code@2.1.358
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/autopilot/run.tar
          key: autopilot-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: autopilot-${{ github.run_id }}-
      - uses: OWNER/autopilot@main
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GH_TOKEN: ${{ secrets.AUTOPILOT_GITHUB_TOKEN }}
        with:
          command: run
          goal: Fix the first item in TODO.md, and take it off the list.
          options: |
            --workflow=fix-issue
            --budget-usd=10
      - if: failure()
        uses: actions/cache/save@v4
        with:
          path: ${{ runner.temp }}/autopilot/run.tar
          key: autopilot-${{ github.run_id }}-${{ github.run_attempt }}
      # e2e-evidence/ has only links to this record, and none at all if the run has its own worktree, as with `fix-issue`.
      - name: Copy the evidence
        if: always()
        run: |
          evidence=.git/autopilot/evidence/ci-$GITHUB_RUN_ID
          [ ! -e "$evidence" ] || cp -RL "$evidence" "$RUNNER_TEMP/evidence"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: evidence-${{ github.run_attempt }}
          path: ${{ runner.temp }}/evidence
          include-hidden-files: true
