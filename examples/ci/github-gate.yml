# Copy to .github/workflows/, and put the repository that you get autopilot from in place of OWNER/autopilot.
name: gate
on: pull_request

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
          ref: ${{ github.event.pull_request.head.sha }}
      # Install what your tests need here. It must go into ignored paths, or outside the checkout.
      - uses: OWNER/autopilot@main
        with:
          command: gate
