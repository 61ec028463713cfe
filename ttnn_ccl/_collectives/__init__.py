"""The collectives: plain, fused and reducers, with their torch operators and derivatives."""
