"""From the files of earlier releases to today's format. No other package knows an old one.

`agents`, `policies` and `runs` each have `STEPS`: functions on plain data, each from one format to
the next. `versions.upgraded` applies them as a file is read. To change what is stored, raise
`FORMAT_VERSION`, add a step, and add files of the new format to tests/stored/.

`planner` and `plant` convert the records of a planner, for the steps from format 5.
"""
