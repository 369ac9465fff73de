# Add to .gitlab-ci.yml. Set AUTOPILOT_REPOSITORY to the git URL that you get autopilot from, and, for the nightly job,
# ANTHROPIC_API_KEY as a masked variable. The image needs rustup, a C compiler, git, Node, and whatever
# your tests need.
.autopilot:
  before_script:
    - git clone --quiet --depth 1 "$AUTOPILOT_REPOSITORY" /tmp/autopilot
    # This builds with autopilot's own Rust version, whatever your project uses.
    - /tmp/autopilot/scripts/ci-install build /tmp/autopilot-bin
    - export PATH="/tmp/autopilot-bin:$PATH"

# Judges any change by any author. Only members of the project can set a label. GitLab keeps a label when more commits
# are pushed, so this one names the commit that was reviewed, by its first 8 digits: tests-reviewed-1a2b3c4d.
verify:
  extends: .autopilot
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - label=$(printf 'tests-reviewed-%.8s' "${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}")
    - case ",$CI_MERGE_REQUEST_LABELS," in *",$label,"*) accept=--accept ;; *) accept= ;; esac
    - /tmp/autopilot/scripts/ci-verify "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME" $accept

# Also asks for the evidence of a run.
gate:
  extends: .autopilot
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # Evidence is for the merge request's own tree. A merged-results pipeline starts on a merge commit, which is another.
    - git fetch --quiet origin "$CI_MERGE_REQUEST_REF_PATH"
    - git checkout --quiet "${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}"
    - /tmp/autopilot/scripts/ci-gate "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"

nightly:
  extends: .autopilot
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  timeout: 5h
  retry: 1
  cache:
    key: autopilot-$CI_PIPELINE_ID
    # GitLab caches only paths in the checkout, and this directory is no part of the tree.
    paths: [e2e-evidence/run.tar]
    when: always
  script:
    - npm install -g @anthropic-ai/claude-code@2.1.358
    - /tmp/autopilot/scripts/ci-run "ci-$CI_PIPELINE_ID" e2e-evidence/run.tar --budget-usd=10 "Fix the first item in TODO.md."
  # The run's directory holds links, which GitLab does not follow.
  after_script:
    - cp -RL "e2e-evidence/ci-$CI_PIPELINE_ID" evidence
  artifacts:
    when: always
    paths: [evidence]
    reports:
      junit: evidence/junit.xml
