"""The command line: one module for each command, and the flags and output that they share.

main                               choosing the command
run, program, child                `run`: the command that starts a program, and waiting for it under `--report`
demo, info, compile, config        those commands
bench, report                      `bench`, and its rows
tune, candidates                   `tune`, and the overrides that it times
probe                              `probe`, and its experiments
arguments, shape_file, overrides   the flags of `bench` and `tune`
progress                           the bar
"""
