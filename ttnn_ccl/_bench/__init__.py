"""Times the collectives beside their peers, and checks every bit of their results.

A *case* is an op, a shape and the options of the call. A *peer* is another way to get the same
result, and has one or more *formulations*, of which the fastest counts. A *floor* is the rate at
which the memory copies or fills.

`plan` turns `settings` into cases and peers. `mesh` measures them in this process, and `ranks`
across processes. Both use `timing`, and return a `report`.
"""
