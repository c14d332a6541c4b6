"""The runtimes that models are deployed on, each in a process of its own.

`process` starts `worker`, which imports one of the other files. Each of those has a `prepare`, as `worker.Runtime`
describes, and is never imported in the user's process.
"""
