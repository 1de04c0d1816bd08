<?xml version="1.0" encoding="UTF-8"?>
{%- let (tests, failures, errors) = view.tests() %}
<testsuites tests="{{ tests }}" failures="{{ failures }}" errors="{{ errors }}">
  <testsuite name="rowcall" tests="{{ tests }}" failures="{{ failures }}" errors="{{ errors }}">
    <properties>
      <property name="job" value="{{ view.job }}"/>
      <property name="verdict" value="{{ view.verdict }}"/>
      {%- for (name, items) in view.limits %}
      <property name="{{ name }}" value="{{ items.join(", ") }}"/>
      {%- endfor %}
    </properties>
    {%- if let Some(failure) = view.failure %}
    <testcase classname="rowcall" name="job"><error type="incomplete" message="{{ failure }}"/></testcase>
    {%- else if view.differs_as_a_whole %}
    <testcase classname="rowcall" name="job"><failure type="different" message="{{ view.meaning }}"/></testcase>
    {%- endif %}
    {%- for it in view.results %}
    <testcase classname="{{ it.target }}" name="{{ it.table }}">
      {%- if let Some(error) = it.error %}
      <error type="incomplete" message="{{ error }}">{{ it.found }}</error>
      {%- else if it.fails %}
      <failure type="different" message="{{ it.rows }}{% if !it.found.is_empty() %}: {{ it.found }}{% endif %}">{{ it.structure.join("; ") }}</failure>
      {%- endif %}
      <system-out>{{ it.verdict }}: {{ it.rows }}</system-out>
    </testcase>
    {%- endfor %}
    <system-out>{{ view.meaning }}</system-out>
  </testsuite>
</testsuites>

