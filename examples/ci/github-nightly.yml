# Copy to .github/workflows/, and put the repository that you get autopilot from in place of OWNER/autopilot.
# It expects an autopilot.toml whose last phase has `publish = true`.
name: nightly
on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

jobs:
  run:
    runs-on: ubuntu-latest
    # Longer than the workflow's own `limits.timeout`, so that the run stops by itself and is exported.
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4
      - run: npm install -g @anthropic-ai/claude-code@2.1.358
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/autopilot/run.tar
          key: autopilot-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: autopilot-${{ github.run_id }}-
      - uses: OWNER/autopilot@main
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GH_TOKEN: ${{ github.token }}
        with:
          command: run
          goal: Fix the first item in TODO.md, and take it off the list.
          options: --budget-usd=10
      - if: failure()
        uses: actions/cache/save@v4
        with:
          path: ${{ runner.temp }}/autopilot/run.tar
          key: autopilot-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: evidence-${{ github.run_attempt }}
          path: e2e-evidence/ci-${{ github.run_id }}
          include-hidden-files: true
