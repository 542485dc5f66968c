"""Usage: under_seccomp.py PROFILE COMMAND...: executes COMMAND under a seccomp profile in Docker's form.

It loads the profile with libseccomp, as container runtimes do, and knows only what packaging/seccomp.json uses.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

LIBRARY = ctypes.CDLL("libseccomp.so.2")
LIBRARY.seccomp_init.restype = ctypes.c_void_p
ACTIONS = {"SCMP_ACT_KILL_PROCESS": 0x8000_0000, "SCMP_ACT_ERRNO": 0x0005_0000, "SCMP_ACT_ALLOW": 0x7FFF_0000}
OPERATORS = {"SCMP_CMP_MASKED_EQ": 7}


class Comparison(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("op", ctypes.c_int), ("value", ctypes.c_uint64), ("two", ctypes.c_uint64))


def system_call(name):
    """Its number, which is negative if only other architectures have it, or None if there is no such call."""
    number = LIBRARY.seccomp_syscall_resolve_name(name.encode())
    return None if number == -1 else number


def action(name, error_number):
    return ctypes.c_uint32(ACTIONS[name] | (error_number if name == "SCMP_ACT_ERRNO" else 0))


def load(profile):
    context = ctypes.c_void_p(LIBRARY.seccomp_init(action(profile["defaultAction"], profile["defaultErrnoRet"])))
    for rule in profile["syscalls"]:
        listed = [(it["index"], OPERATORS[it["op"]], it["value"], it["valueTwo"]) for it in rule.get("args", [])]
        comparisons, chosen = (Comparison * len(listed))(*listed), action(rule["action"], rule.get("errnoRet"))
        for name in rule["names"]:
            assert (number := system_call(name)) is not None, f"{name} is no system call"
            assert LIBRARY.seccomp_rule_add_array(context, chosen, number, len(listed), comparisons) == 0, name
    assert LIBRARY.seccomp_load(context) == 0


if __name__ == "__main__":
    load(json.loads(Path(sys.argv[1]).read_text()))
    os.execvp(sys.argv[2], sys.argv[2:])
