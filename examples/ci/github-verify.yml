# Copy to .github/workflows/, and put the repository that you get autopilot from in place of OWNER/autopilot.
# Make the job `verify` a required check. It needs no agent and no key, and judges any change by any author.
name: verify
on:
  pull_request:
    types: [opened, reopened, synchronize, labeled, unlabeled]
  merge_group:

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
          # Only people with triage access can set a label. It counts when it is set, and so not for commits that are
          # pushed later: set it again for those. What is in the merge queue has passed this check as a pull request.
          accept: ${{ github.event.label.name == 'tests-reviewed' && github.event.action == 'labeled' || github.event_name == 'merge_group' }}
