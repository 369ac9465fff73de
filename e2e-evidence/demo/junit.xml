<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="autopilot demo" time="3.215">
  <testsuite name="run" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="run" name="passed and verified" time="3.215"></testcase>
  </testsuite>
  <testsuite name="spec" tests="2" failures="0" errors="0" skipped="0" time="0.447">
    <testcase classname="spec" name="phase" time="0.447"></testcase>
    <testcase classname="spec" name="check spec" time="0.0"></testcase>
  </testsuite>
  <testsuite name="plan" tests="2" failures="0" errors="0" skipped="0" time="0.194">
    <testcase classname="plan" name="phase" time="0.194"></testcase>
    <testcase classname="plan" name="check plan" time="0.0"></testcase>
  </testsuite>
  <testsuite name="execute" tests="2" failures="0" errors="0" skipped="0" time="1.074">
    <testcase classname="execute" name="phase" time="1.074"></testcase>
    <testcase classname="execute" name="check tests" time="0.037"></testcase>
  </testsuite>
  <testsuite name="qa" tests="2" failures="0" errors="0" skipped="0" time="0.234">
    <testcase classname="qa" name="phase" time="0.234"></testcase>
    <testcase classname="qa" name="check notes" time="0.0"></testcase>
  </testsuite>
  <testsuite name="validate" tests="3" failures="0" errors="0" skipped="0" time="0.572">
    <testcase classname="validate" name="phase" time="0.572"></testcase>
    <testcase classname="validate" name="check tests" time="0.037"></testcase>
    <testcase classname="validate" name="check observed" time="0.0"></testcase>
  </testsuite>
  <testsuite name="cleanup" tests="1" failures="0" errors="0" skipped="0" time="0.257">
    <testcase classname="cleanup" name="phase" time="0.257"></testcase>
  </testsuite>
</testsuites>
