<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="autopilot demo" time="1.576">
  <testsuite name="run" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="run" name="passed and verified" time="1.576"></testcase>
  </testsuite>
  <testsuite name="spec" tests="2" failures="0" errors="0" skipped="0" time="0.266">
    <testcase classname="spec" name="phase" time="0.266"></testcase>
    <testcase classname="spec" name="check spec" time="0.0"></testcase>
  </testsuite>
  <testsuite name="plan" tests="2" failures="0" errors="0" skipped="0" time="0.11">
    <testcase classname="plan" name="phase" time="0.11"></testcase>
    <testcase classname="plan" name="check plan" time="0.0"></testcase>
  </testsuite>
  <testsuite name="execute" tests="2" failures="0" errors="0" skipped="0" time="0.508">
    <testcase classname="execute" name="phase" time="0.508"></testcase>
    <testcase classname="execute" name="check tests" time="0.015"></testcase>
  </testsuite>
  <testsuite name="qa" tests="2" failures="0" errors="0" skipped="0" time="0.164">
    <testcase classname="qa" name="phase" time="0.164"></testcase>
    <testcase classname="qa" name="check notes" time="0.0"></testcase>
  </testsuite>
  <testsuite name="validate" tests="3" failures="0" errors="0" skipped="0" time="0.243">
    <testcase classname="validate" name="phase" time="0.243"></testcase>
    <testcase classname="validate" name="check tests" time="0.011"></testcase>
    <testcase classname="validate" name="check observed" time="0.0"></testcase>
  </testsuite>
  <testsuite name="cleanup" tests="1" failures="0" errors="0" skipped="0" time="0.111">
    <testcase classname="cleanup" name="phase" time="0.111"></testcase>
  </testsuite>
</testsuites>
