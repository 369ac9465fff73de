<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="autopilot demo" time="1.837">
  <testsuite name="run" tests="1" failures="0" errors="0" skipped="0">
    <testcase classname="run" name="passed and verified" time="1.837"></testcase>
  </testsuite>
  <testsuite name="spec" tests="2" failures="0" errors="0" skipped="0" time="0.268">
    <testcase classname="spec" name="phase" time="0.268"></testcase>
    <testcase classname="spec" name="check spec" time="0.0"></testcase>
  </testsuite>
  <testsuite name="plan" tests="2" failures="0" errors="0" skipped="0" time="0.112">
    <testcase classname="plan" name="phase" time="0.112"></testcase>
    <testcase classname="plan" name="check plan" time="0.0"></testcase>
  </testsuite>
  <testsuite name="execute" tests="2" failures="0" errors="0" skipped="0" time="0.569">
    <testcase classname="execute" name="phase" time="0.569"></testcase>
    <testcase classname="execute" name="check tests" time="0.017"></testcase>
  </testsuite>
  <testsuite name="qa" tests="2" failures="0" errors="0" skipped="0" time="0.181">
    <testcase classname="qa" name="phase" time="0.181"></testcase>
    <testcase classname="qa" name="check notes" time="0.0"></testcase>
  </testsuite>
  <testsuite name="validate" tests="3" failures="0" errors="0" skipped="0" time="0.32">
    <testcase classname="validate" name="phase" time="0.32"></testcase>
    <testcase classname="validate" name="check tests" time="0.017"></testcase>
    <testcase classname="validate" name="check observed" time="0.0"></testcase>
  </testsuite>
  <testsuite name="cleanup" tests="1" failures="0" errors="0" skipped="0" time="0.141">
    <testcase classname="cleanup" name="phase" time="0.141"></testcase>
  </testsuite>
</testsuites>
