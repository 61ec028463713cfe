"""ttnn's older spellings, and its descriptions of the chip. docs/compatibility.md lists them."""
