"""The sandbox: bubblewrap around a supervisor.

`plan` says what is mounted, and learns of the disk only through a `Files`. `warden` carries a plan out, on the machine
that has the disk.
"""
