"""Runs a command as agent runtimes confine theirs on Linux: `confine.py RULE COMMAND...`.

The rule `socket` or `connect` makes that system call fail with EPERM, by seccomp. `write` allows
writing under /dev only, by Landlock. Both bind root too.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

UNSUPPORTED = 77

SYSCALLS = {"x86_64": {"socket": 41, "connect": 42}, "aarch64": {"socket": 198, "connect": 203}}
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
RETURN_ERRNO, RETURN_ALLOW = 0x0005_0000, 0x7FFF_0000
LANDLOCK_CREATE, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT, PATH_BENEATH = 444, 445, 446, 1
EVERY_WRITE = 0b1_1111_1111_0010  # writing a file, and removing or making anything


def call(name, *arguments):
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := getattr(ctypes.CDLL(None), name)(*words)) < 0:
        sys.exit(UNSUPPORTED)
    return result


def deny_syscall(number):
    steps = [
        (LOAD_WORD, 0, 0, 0),
        (JUMP_IF_EQUAL, 0, 1, number),
        (RETURN, 0, 0, RETURN_ERRNO | errno.EPERM),
        (RETURN, 0, 0, RETURN_ALLOW),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    header = struct.pack("HP", len(steps), ctypes.addressof(program))
    call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, header)


def deny_writes():
    ruleset = call("syscall", LANDLOCK_CREATE, struct.pack("Q", EVERY_WRITE), 8, 0)
    devices = struct.pack("=Qi", EVERY_WRITE, os.open("/dev", os.O_PATH))
    call("syscall", LANDLOCK_ADD_RULE, ruleset, PATH_BENEATH, devices, 0)
    call("syscall", LANDLOCK_RESTRICT, ruleset, 0)


if __name__ == "__main__":
    rule, *command = sys.argv[1:]
    if sys.platform != "linux" or platform.machine() not in SYSCALLS:
        sys.exit(UNSUPPORTED)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if rule == "write":
        deny_writes()
    else:
        deny_syscall(SYSCALLS[platform.machine()][rule])
    os.execv(command[0], command)
