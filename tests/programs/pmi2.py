"""Speaks PMI-2 by hand, and prints what the next rank has put and what rank 0 left for the node."""

import os
import socket

link = socket.socket(fileno=int(os.environ["PMI_FD"])).makefile("rwb", buffering=0)


def ask(command, **fields):
    request = "".join(f"{name}={value};" for name, value in {"cmd": command, **fields}.items())
    link.write(f"{len(request):<6}{request}".encode())
    reply = link.read(int(link.read(6))).decode().replace(";;", "\0")
    pairs = (field.replace("\0", ";").split("=", 1) for field in reply.split(";") if field)
    answer = dict(pairs)
    assert (answer["cmd"], answer["rc"]) == (f"{command}-response", "0"), answer
    return answer


link.write(b"cmd=init pmi_version=2 pmi_subversion=0\n")
assert b"rc=0" in link.readline()
me = ask("fullinit", threaded="FALSE")
rank, size = int(me["rank"]), int(me["size"])
if rank == 0:
    ask("info-putnodeattr", key="segment", value="shared")
segment = ask("info-getnodeattr", key="segment", wait="TRUE")["value"]
ask("kvs-put", key=f"card{rank}", value=f"of;;{rank}")
assert ask("kvs-fence", thrid="7")["thrid"] == "7"
assert ask("kvs-get", key="absent")["found"] == "FALSE"
print(rank, ask("kvs-get", key=f"card{(rank + 1) % size}")["value"], segment)
ask("finalize")
