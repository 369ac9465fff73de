# Copy to .github/workflows/, and put the repository that you get autopilot from in place of OWNER/autopilot.
# Put a release's tag or commit in place of `main`, and the job downloads autopilot. Any other ref is built and cached.
# Make the job `verify` a required check. It needs no agent and no key, and judges any change by any author.
name: verify
on:
  pull_request:
    types: [opened, reopened, synchronize, labeled, unlabeled]
  merge_group:
  # A push to the default branch also fills the cache that all pull requests can read.
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      # Install what your tests need here. It must go into ignored paths, or outside the checkout.
      - uses: OWNER/autopilot@main
        with:
          command: verify
          # Only people with triage access can set a label. It counts when it is set, so set it again after a later push
          # or a change to other labels. What reaches the merge queue or a protected branch has passed this check as a
          # pull request, provided that the branch requires the check.
          accept: >-
            ${{ github.event.action == 'labeled' && github.event.label.name == 'tests-reviewed'
            || github.event_name == 'merge_group'
            || github.event_name == 'push' && github.ref_protected }}
