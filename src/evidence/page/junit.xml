<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="autopilot {{ id }}" time="{{ duration_ms / 1000 }}">
  <testsuite name="run" tests="1" failures="{{ 0 if verified else 1 }}" errors="0" skipped="0">
    <testcase classname="run" name="passed and verified" time="{{ duration_ms / 1000 }}">
      {%- if not verified %}<failure message="{{ headline }}">{{ grounds or "" }}</failure>{% endif -%}
    </testcase>
  </testsuite>
  {%- for phase in phases %}
  <testsuite name="{{ phase.name }}" tests="{{ phase.cases | length }}" failures="{{ phase.cases | selectattr("outcome", "eq", "failed") | list | length }}" errors="0" skipped="{{ phase.cases | selectattr("outcome", "eq", "skipped") | list | length }}" time="{{ phase.duration_ms / 1000 }}">
    {%- for case in phase.cases %}
    <testcase classname="{{ phase.name }}" name="{{ case.name }}" time="{{ case.duration_ms / 1000 }}">
      {%- if case.outcome == "failed" %}<failure message="{{ case.message }}">{{ case.text or "" }}</failure>
      {%- elif case.outcome == "skipped" %}<skipped message="{{ case.message }}"/>{% endif -%}
    </testcase>
    {%- endfor %}
  </testsuite>
  {%- endfor %}
</testsuites>
