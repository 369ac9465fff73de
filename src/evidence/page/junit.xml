<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="autopilot {{ run.run_id }}" time="{{ run.duration_ms / 1000 }}">
  <testsuite name="run" tests="1" failures="{{ 0 if run.verified else 1 }}" errors="0" skipped="0">
    <testcase classname="run" name="passed and verified" time="{{ run.duration_ms / 1000 }}">
      {%- if not run.verified %}<failure message="{{ headline }}">{{ grounds or "" }}</failure>{% endif -%}
    </testcase>
  </testsuite>
  {%- for phase in phases %}
  {%- set has_failed = phase.status in ["failed", "stalled"] %}
  {%- set is_unfinished = not has_failed and phase.status != "passed" %}
  <testsuite name="{{ phase.name }}" tests="{{ 1 + phase.checks | length }}" failures="{{ (1 if has_failed else 0) + phase.checks | rejectattr("passed") | list | length }}" errors="0" skipped="{{ 1 if is_unfinished else 0 }}" time="{{ phase.duration_ms / 1000 }}">
    <testcase classname="{{ phase.name }}" name="phase" time="{{ phase.duration_ms / 1000 }}">
      {%- if has_failed %}<failure message="{{ phase.status }}">{{ phase.failure or "" }}</failure>
      {%- elif is_unfinished %}<skipped message="{{ phase.status }}"/>{% endif -%}
    </testcase>
    {%- for check in phase.checks %}
    <testcase classname="{{ phase.name }}" name="check {{ check.name }}{% if check.carried_from %} of {{ check.carried_from }}{% endif %}" time="{{ check.duration_ms / 1000 }}">
      {%- if not check.passed %}<failure message="{{ check.summary }}">{{ (check.failing_tests + check.lost_tests) | join("\n") }}</failure>{% endif -%}
    </testcase>
    {%- endfor %}
  </testsuite>
  {%- endfor %}
</testsuites>
