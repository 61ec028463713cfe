"""What is measured: for each op, its inputs, our calls, and the bits that they must give."""
