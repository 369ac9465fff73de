<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="autopilot demo" time="3.513">
  <testsuite name="run" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="run" name="passed and verified" time="3.513"></testcase>
  </testsuite>
  <testsuite name="spec" tests="2" failures="0" errors="0" skipped="0" time="0.471">
    <testcase classname="spec" name="phase" time="0.471"></testcase>
    <testcase classname="spec" name="check spec" time="0.0"></testcase>
  </testsuite>
  <testsuite name="plan" tests="2" failures="0" errors="0" skipped="0" time="0.199">
    <testcase classname="plan" name="phase" time="0.199"></testcase>
    <testcase classname="plan" name="check plan" time="0.0"></testcase>
  </testsuite>
  <testsuite name="execute" tests="2" failures="0" errors="0" skipped="0" time="1.037">
    <testcase classname="execute" name="phase" time="1.037"></testcase>
    <testcase classname="execute" name="check tests" time="0.026"></testcase>
  </testsuite>
  <testsuite name="qa" tests="2" failures="0" errors="0" skipped="0" time="0.232">
    <testcase classname="qa" name="phase" time="0.232"></testcase>
    <testcase classname="qa" name="check notes" time="0.0"></testcase>
  </testsuite>
  <testsuite name="validate" tests="3" failures="0" errors="0" skipped="0" time="0.602">
    <testcase classname="validate" name="phase" time="0.602"></testcase>
    <testcase classname="validate" name="check tests" time="0.03"></testcase>
    <testcase classname="validate" name="check observed" time="0.0"></testcase>
  </testsuite>
  <testsuite name="cleanup" tests="1" failures="0" errors="0" skipped="0" time="0.57">
    <testcase classname="cleanup" name="phase" time="0.57"></testcase>
  </testsuite>
</testsuites>
