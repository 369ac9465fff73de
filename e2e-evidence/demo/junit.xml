<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="autopilot demo" time="2.287">
  <testsuite name="run" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="run" name="passed and verified" time="2.287"></testcase>
  </testsuite>
  <testsuite name="spec" tests="2" failures="0" errors="0" skipped="0" time="0.375">
    <testcase classname="spec" name="phase" time="0.375"></testcase>
    <testcase classname="spec" name="check spec" time="0.0"></testcase>
  </testsuite>
  <testsuite name="plan" tests="2" failures="0" errors="0" skipped="0" time="0.141">
    <testcase classname="plan" name="phase" time="0.141"></testcase>
    <testcase classname="plan" name="check plan" time="0.0"></testcase>
  </testsuite>
  <testsuite name="execute" tests="2" failures="0" errors="0" skipped="0" time="0.71">
    <testcase classname="execute" name="phase" time="0.71"></testcase>
    <testcase classname="execute" name="check tests" time="0.022"></testcase>
  </testsuite>
  <testsuite name="qa" tests="2" failures="0" errors="0" skipped="0" time="0.262">
    <testcase classname="qa" name="phase" time="0.262"></testcase>
    <testcase classname="qa" name="check notes" time="0.0"></testcase>
  </testsuite>
  <testsuite name="validate" tests="3" failures="0" errors="0" skipped="0" time="0.379">
    <testcase classname="validate" name="phase" time="0.379"></testcase>
    <testcase classname="validate" name="check tests" time="0.016"></testcase>
    <testcase classname="validate" name="check observed" time="0.0"></testcase>
  </testsuite>
  <testsuite name="cleanup" tests="1" failures="0" errors="0" skipped="0" time="0.155">
    <testcase classname="cleanup" name="phase" time="0.155"></testcase>
  </testsuite>
</testsuites>
