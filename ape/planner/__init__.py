"""From an operation to a plan. Given a description of the card, nothing here touches a device or compiles.

plan          the plan, and the way to it
choice        which engine runs a product, and whether it emulates
panels        running it in parts, to keep to the workspace limit
by_pointers   running a batch whose matrices lie at any addresses
staging       running it on a GPU, although its arrays are on the host
level3        whether another routine of BLAS runs in blocks, or is the vendor's
blocks        those blocks
attention     whether attention runs in the fused kernels
tuning        the overrides that were measured to beat the cost model
catalogue     every kernel that a plan may launch
"""
