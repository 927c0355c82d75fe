"""The experiments of `ape probe`.

command, report, tables   the way in; running the experiments; their results as text
rig                       the GPU that they run on
ceilings                  the most that the card does
instruction, rounding     one instruction of the tensor cores, and how it rounds
cases, shares             products that keep each kernel busy, and how near it comes to a ceiling
resources, disassembly    a kernel's registers and spills, and its mix of instructions
"""
