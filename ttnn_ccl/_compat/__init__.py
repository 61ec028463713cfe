"""Thin layers that let code written for ttnn run unchanged. The core imports none of them.

`ttnn_ccl` exports their names. docs/compatibility.md says what each one does.
"""
