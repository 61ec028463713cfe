"""Traces: ops that are captured once and run again on the same buffers."""
