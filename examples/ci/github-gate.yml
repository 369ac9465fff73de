# Copy to .github/workflows/, and put the repository that you get autopilot from in place of OWNER/autopilot.
# Put a release's tag or commit in place of `main`, and the job downloads autopilot. Any other ref is built and cached.
# A pull request needs the evidence of a run. No evidence is for the commit that combines it with other changes, so in
# the merge queue and on the default branch the action runs `autopilot verify` in place of the gate.
name: gate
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
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # Evidence is for the pull request's own tree. The default is a merge commit, which is another.
          # On other events this is empty, which checks out the commit of the event.
          ref: ${{ github.event.pull_request.head.sha }}
      # Install what your tests need here. It must go into ignored paths, or outside the checkout.
      - uses: OWNER/autopilot@main
        with:
          command: gate
          # Only people with triage access can set a label. It counts when it is set, so set it again after a later push
          # or a change to other labels. What reaches the merge queue or a protected branch has passed this check as a
          # pull request, provided that the branch requires the check.
          accept: >-
            ${{ github.event.action == 'labeled' && github.event.label.name == 'tests-reviewed'
            || github.event_name == 'merge_group'
            || github.event_name == 'push' && github.ref_protected }}
