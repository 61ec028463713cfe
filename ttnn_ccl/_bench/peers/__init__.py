"""What we are compared with, given every advantage.

A peer gets its outputs, scratch and views beforehand, but must write every device's output.
"""
