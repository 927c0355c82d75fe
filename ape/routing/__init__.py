"""What all frameworks' adapters share.

switch    `enable` and `disable`, and waiting for a framework's import
verdict   whether ape takes a call
tally     the count of calls, and `report`
"""
